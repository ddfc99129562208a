package transport

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/xdpfab/xdpfab/dgram"
)

// endpoint is the library, through its public API alone.
type endpoint struct {
	*dgram.Endpoint
	config dgram.Config
	size   int
	batch  [][]byte

	reply    func(dgram.Message)
	replyErr error
	detoured uint64 // datagrams that the kernel had carried at the last Mode
	watching bool   // Mode has been called
}

func openXDP(o Options) (Conn, error) { return openEndpoint(o, dgram.Config{Path: dgram.PathXDP}) }
func openKernel(o Options) (Conn, error) {
	return openEndpoint(o, dgram.Config{Path: dgram.PathKernel})
}

func openFramed(o Options) (Conn, error) {
	return openEndpoint(o, dgram.Config{Path: dgram.PathXDP, Framed: true})
}

func openPacked(o Options) (Conn, error) {
	return openEndpoint(o, dgram.Config{Path: dgram.PathXDP, Framed: true, Pack: true})
}

func openEndpoint(o Options, config dgram.Config) (Conn, error) {
	if o.Flows > 1 {
		config.Endpoints = o.Flows
	}
	if o.Sleep {
		config.Spin = -1
	}
	c := &endpoint{config: config, size: o.Size, batch: make([][]byte, 0, o.Batch)}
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
	return c, nil
}

func (c *endpoint) Connect(peer netip.AddrPort) error {
	if c.config.Framed {
		return nil // it has adopted the peer that it heard
	}
	return c.Endpoint.Connect(context.Background(), peer)
}

func (c *endpoint) Send(buf []byte) error {
	if len(buf) == c.size {
		_, err := c.Endpoint.Send(buf, 0)
		return err
	}
	// A sender uses the same buffer again and again.
	n := len(buf) / c.size
	if len(c.batch) < n || &c.batch[0][0] != &buf[0] {
		c.batch = slices.AppendSeq(c.batch[:0], slices.Chunk(buf, c.size))
	}
	_, _, err := c.SendBatch(c.batch[:n], 0)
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
	if c.config.Path == dgram.PathKernel {
		return "kernel path", nil
	}
	if info.Path != dgram.PathXDP {
		return "", fmt.Errorf("the endpoint left AF_XDP, so there is no figure for it: %s", info.Reason)
	}
	// The first call forgives the greeting, which may precede the next hop's address.
	detoured := stats.KernelSent + stats.KernelReceived
	if c.watching && detoured > c.detoured {
		return "", fmt.Errorf("%d datagrams took the kernel path, so there is no figure for AF_XDP: check the route and its MTU", detoured-c.detoured)
	}
	c.detoured, c.watching = detoured, true
	return xdpMode(info.Native, info.ZeroCopy), nil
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
