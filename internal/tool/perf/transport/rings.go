package transport

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/xdp"
)

const (
	frameSize = 2048
	headroom  = 256
	txFrames  = 256 // the first of the UMEM
	// settle is how long the kernel gets to free a queue or find a neighbour.
	settle = 5 * time.Second
)

// rings are what the raw transport holds of the kernel's.
type rings struct {
	ifindex int
	umem    *xdp.UMEM
	rx, tx  *xdp.Socket
	held    []io.Closer
}

func (r *rings) Close() (err error) {
	for _, c := range slices.Backward(r.held) {
		err = cmp.Or(err, c.Close())
	}
	return err
}

func openRaw(o Options) (Conn, error) { return newRaw(o, (*raw).steer) }

// newRaw opens the rings, and calls steer to attach a program that feeds them.
func newRaw(o Options, steer func(*raw) error) (*raw, error) {
	c := &raw{rings: &rings{}, sleep: o.Sleep, gathers: o.gathers(), filled: DefaultRing}
	c.reply = func(p []byte) { c.replyErr = cmp.Or(c.replyErr, c.put(p)) }
	err := c.open(o)
	if err == nil {
		err = steer(c)
	}
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

func (c *raw) open(o Options) error {
	// A kernel socket holds the port, and has the peer's address resolved.
	socket, err := newUDP(o)
	if err != nil {
		return err
	}
	c.held = append(c.held, socket)
	local := socket.LocalAddr().(*net.UDPAddr).AddrPort()
	link, err := linkOf(local.Addr())
	if err != nil {
		return err
	}
	c.flow = packet.Flow{SrcMAC: [6]byte(link.HardwareAddr), Src: local, Dst: o.Peer, TTL: 64}
	c.ifindex = link.Index
	if o.Peer.IsValid() {
		if c.flow.DstMAC, err = neighbour(socket, link.Index, o.Peer.Addr()); err != nil {
			return err
		}
		c.header = packet.NewHeader(c.flow)
	}
	return c.bind(c.filled)
}

func linkOf(addr netip.Addr) (*net.Interface, error) {
	addrs, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	for _, a := range addrs {
		if a.IP.Equal(addr.AsSlice()) {
			return net.InterfaceByIndex(a.LinkIndex)
		}
	}
	return nil, cmp.Or(err, fmt.Errorf("no interface has the address %v", addr))
}

// neighbour sends an empty datagram, which no listener counts, so that the
// kernel finds the peer's hardware address.
func neighbour(socket *udp, ifindex int, peer netip.Addr) (mac [6]byte, err error) {
	_, err = socket.Write(nil)
	for start := time.Now(); err == nil && time.Since(start) < settle; time.Sleep(time.Millisecond) {
		var all []netlink.Neigh
		all, err = netlink.NeighList(ifindex, netlink.FAMILY_ALL)
		for _, n := range all {
			if n.IP.Equal(peer.AsSlice()) && len(n.HardwareAddr) == len(mac) {
				return [6]byte(n.HardwareAddr), nil
			}
		}
	}
	return mac, cmp.Or(err, fmt.Errorf("neighbour %v does not answer", peer))
}

func (r *rings) bind(ring uint32) (err error) {
	r.umem, err = xdp.NewUMEM(xdp.UMEMConfig{Frames: txFrames + int(ring), FrameSize: frameSize, Fill: int(ring), Completion: txFrames})
	if err != nil {
		return err
	}
	r.held = append(r.held, r.umem)
	for i := range ring {
		*r.umem.Fill.At(i) = uint64(txFrames+i) * frameSize
	}
	r.umem.Fill.Publish(ring)
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		if err = r.umem.Bind(r.ifindex, 0, xdp.Mode{}); err == nil {
			break
		}
		if !errors.Is(err, unix.EBUSY) || time.Since(start) > settle {
			return err
		}
	}
	if r.rx, err = r.umem.OpenRX(int(ring)); err != nil {
		return err
	}
	r.held = append(r.held, r.rx)
	if r.tx, err = r.umem.OpenTX(txFrames); err != nil {
		return err
	}
	r.held = append(r.held, r.tx)
	return nil
}

func (c *raw) steer() error {
	program, err := bpf.Load(1)
	if err != nil {
		return err
	}
	c.held = append(c.held, program)
	rule := bpf.Rule{Local: c.flow.Src, MAC: c.flow.SrcMAC, Queues: 1, MaxFrame: frameSize - headroom}
	if err := cmp.Or(program.Steer(rule), program.Register(0, c.rx.FD())); err != nil {
		return err
	}
	return program.Attach(c.ifindex, false)
}
