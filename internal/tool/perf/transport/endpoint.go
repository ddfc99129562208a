package transport

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/xdpfab/xdpfab/dgram"
)

// endpoint is the library, through its public API alone.
type endpoint struct {
	*dgram.Endpoint
	config dgram.Config

	reply    func(dgram.Message)
	replyErr error
	last     dgram.Stats // at the last Mode
	watching bool        // Mode has been called
}

func openXDP(o Options) (Conn, error)  { return openEndpoint(o, dgram.Config{Path: dgram.PathXDP}) }
func openAuto(o Options) (Conn, error) { return openEndpoint(o, dgram.Config{}) }

func openPolling(o Options) (Conn, error) {
	return openEndpoint(o, dgram.Config{Path: dgram.PathXDP, BusyPoll: true})
}

func openKernel(o Options) (Conn, error) {
	return openEndpoint(o, dgram.Config{Path: dgram.PathKernel})
}

func openFramed(o Options) (Conn, error) {
	return openEndpoint(o, dgram.Config{Path: dgram.PathXDP, Framed: true})
}

func openPacked(o Options) (Conn, error) {
	return openEndpoint(o, dgram.Config{Path: dgram.PathXDP, Framed: true, Pack: true})
}

func openPackedKernel(o Options) (Conn, error) {
	return openEndpoint(o, dgram.Config{Path: dgram.PathKernel, Framed: true, Pack: true})
}

func openEndpoint(o Options, config dgram.Config) (Conn, error) {
	if config.Path == dgram.PathXDP {
		// These measure the rings, so a ruleset must not keep datagrams on the socket.
		config.Firewall = dgram.FirewallBypass
	}
	if o.Flows > 1 {
		config.Endpoints = o.Flows
	}
	if o.Sleep {
		config.Spin = -1
	}
	config.Coalesce = o.Coalesce
	c := &endpoint{config: config}
	var err error
	if o.Peer.IsValid() {
		c.Endpoint, err = config.Dial(context.Background(), "udp", o.Peer.String())
	} else {
		c.Endpoint, err = config.Listen(context.Background(), "udp", o.Local.String())
	}
	if err != nil {
		return nil, err
	}
	if limit := c.Info().MaxPayload; limit > 0 && o.Size > limit {
		_ = c.Close()
		return nil, fmt.Errorf("a message of %d bytes does not fit in a packet: use a --size of at most %d", o.Size, limit)
	}
	c.reply = func(m dgram.Message) {
		if _, err := c.SendMsg(m, dgram.More); err != nil {
			c.replyErr = err
		}
	}
	switch o.Calls {
	case "":
		return c, nil
	case Send:
		return oneByOne{c}, nil
	case Post:
		return newPoster(c, o), nil
	}
	return withCalls(c, c.Endpoint, c.Endpoint, o)
}

func (c *endpoint) Connect(peer netip.AddrPort) error {
	if c.config.Framed {
		return nil // it has adopted the peer that it heard
	}
	return c.Endpoint.Connect(context.Background(), peer)
}

func (c *endpoint) Send(messages [][]byte) (err error) {
	if len(messages) == 1 {
		_, err = c.Endpoint.Send(messages[0], 0)
	} else {
		_, _, err = c.SendBatch(messages, 0)
	}
	return err
}

func (c *endpoint) Recv(fn func([]byte)) error {
	_, err := c.Endpoint.Recv(func(m dgram.Message) { fn(m.Data) })
	return err
}

func (c *endpoint) Echo() error {
	if _, err := c.Endpoint.Recv(c.reply); err != nil {
		return err
	}
	c.Flush()
	return c.replyErr
}

func (c *endpoint) Mode() (string, error) {
	info, stats := c.Info(), c.Stats()
	detoured := stats.KernelSent + stats.KernelReceived - c.last.KernelSent - c.last.KernelReceived
	total := stats.Accepted + stats.Received - c.last.Accepted - c.last.Received
	missent := stats.KernelSent - c.last.KernelSent
	if !c.watching { // the greeting may precede the next hop's address, or the rings
		detoured, missent = 0, 0
		total = 0
	}
	c.last, c.watching = stats, true
	return describeEndpoint(c.config.Path, info, missent, detoured, total)
}

// describeEndpoint names the mode of an endpoint whose socket carried detoured of its
// total datagrams, and sent missent of those. Info alone does not tell, as PathAuto moves between the two.
func describeEndpoint(asked dgram.Path, info dgram.Info, missent, detoured, total uint64) (string, error) {
	mode, strict := xdpMode(info.Native, info.ZeroCopy), asked == dgram.PathXDP
	switch {
	case info.Path != dgram.PathXDP && strict:
		return "", fmt.Errorf("the endpoint left AF_XDP, so there is no figure for it: %s", info.Reason)
	case info.Path != dgram.PathXDP && asked == dgram.PathAuto && detoured < total/2:
		return "kernel path, " + mostlyRings, nil
	case info.Path != dgram.PathXDP:
		return "kernel path", nil
	// The socket also receives some as polling begins, and whenever the reader is late.
	case strict && (missent > 0 || detoured > 0 && detoured == total):
		return "", fmt.Errorf("%d datagrams took the kernel path, so there is no figure for AF_XDP: check the route and its MTU", detoured)
	case detoured > total/2:
		return mode + ", " + mostlySocket, nil
	}
	return mode, nil
}

// What a mode adds when most datagrams did not take the path that it names.
const (
	mostlyRings  = "mostly through the rings"
	mostlySocket = "mostly through its socket"
)

// OnRings reports whether one end's mode says that the rings carried most of its traffic.
func OnRings(mode string) bool {
	return strings.HasSuffix(mode, mostlyRings) || strings.Contains(mode, "AF_XDP") && !strings.HasSuffix(mode, mostlySocket)
}

// Close does not linger: whatever counts has been received or given up by now.
func (c *endpoint) Close() error { return c.Abort() }

func xdpMode(native, zeroCopy bool) string {
	switch {
	case zeroCopy:
		return "AF_XDP native, zero-copy"
	case native:
		return "AF_XDP native, copy"
	}
	return "AF_XDP generic, copy"
}
