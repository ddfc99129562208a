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

// PeerNet has the addresses that a raw sender speaks for, given Options.Peers.
// The listener needs a route to it by way of the sender.
var PeerNet = netip.MustParsePrefix("198.19.0.0/16")

const (
	frameSize = 2048
	headroom  = 256
	txFrames  = 256 // the first of the UMEM
	// DefaultRing is the library's default for Config.RxRing.
	DefaultRing = 2048
	// settle is how long the kernel gets to free a queue or find a neighbour.
	settle = 5 * time.Second
)

// rings are what the raw transport holds of the kernel's.
type rings struct {
	umem   *xdp.UMEM
	rx, tx *xdp.Socket
	held   []io.Closer
}

func (r *rings) Close() (err error) {
	for _, c := range slices.Backward(r.held) {
		err = cmp.Or(err, c.Close())
	}
	return err
}

func openRaw(o Options) (Conn, error) {
	c := &raw{rings: &rings{}, size: o.Size, sleep: o.Sleep, gathers: o.gathers(), filled: DefaultRing}
	c.reply = func(p []byte) { c.replyErr = cmp.Or(c.replyErr, c.put(p)) }
	if err := c.open(o); err != nil {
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
	sources := []netip.AddrPort{local}
	if o.Peer.IsValid() {
		if c.flow.DstMAC, err = neighbour(socket, link.Index, o.Peer.Addr()); err != nil {
			return err
		}
		if o.Peers > 0 {
			sources = peers(o.Peers, local.Port())
		}
		for _, c.flow.Src = range sources {
			c.headers = append(c.headers, packet.NewHeader(c.flow))
		}
	}
	if err := c.bind(link.Index, c.filled); err != nil {
		return err
	}
	return c.steer(link, sources)
}

func peers(n int, port uint16) (list []netip.AddrPort) {
	for a := PeerNet.Addr().Next(); len(list) < n && PeerNet.Contains(a); a = a.Next() {
		list = append(list, netip.AddrPortFrom(a, port))
	}
	return list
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

func (r *rings) bind(ifindex int, ring uint32) (err error) {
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
		if err = r.umem.Bind(ifindex, 0, xdp.Mode{}); err == nil {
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

func (r *rings) steer(link *net.Interface, locals []netip.AddrPort) error {
	program, err := bpf.Load(1)
	if err != nil {
		return err
	}
	r.held = append(r.held, program)
	for _, local := range locals {
		rule := bpf.Rule{Local: local, MAC: [6]byte(link.HardwareAddr), Queues: 1, MaxFrame: frameSize - headroom}
		if err := program.Steer(rule); err != nil {
			return err
		}
	}
	if err := program.Register(0, r.rx.FD()); err != nil {
		return err
	}
	return program.Attach(link.Index, false)
}
