package main

import (
	"bytes"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/host/nic"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

// window is how many datagrams are in flight at once: few enough that no
// emulated NIC drops one.
const window = 32

// bench is the NIC under test, a network on it, and the mode that endpoints must have.
type bench struct {
	link   *testenv.Link
	net    rig.Network
	mode   rig.Mode
	config dgram.Config
	peers  *testenv.Host // nil if they are on the host
}

// peer returns a kernel socket at the other end of the link.
func (b bench) peer(t testing.TB, f nettest.Family) net.PacketConn {
	t.Helper()
	if b.peers != nil {
		return nettest.ListenUDP(t, b.peers, netip.AddrPortFrom(b.net.Host(f == nettest.IPv6), 0))
	}
	return peerAt(t, b.net.Host(f == nettest.IPv6))
}

func peerAt(t testing.TB, addr netip.Addr) net.PacketConn {
	t.Helper()
	c, err := rig.ListenRemote(rig.ControlAddr, netip.AddrPortFrom(addr, 0))
	nettest.Check(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func (b bench) driver(t testing.TB) nic.Driver {
	t.Helper()
	return nettest.In(t, b.link.Host, func() (nic.Driver, error) { return nic.Inspect(b.link.Name), nil })
}

func (b bench) local(f nettest.Family) netip.AddrPort {
	return netip.AddrPortFrom(b.net.Guest(f == nettest.IPv6), 0)
}

// dial returns an endpoint in the run's mode, and its peer.
func (b bench) dial(t testing.TB, f nettest.Family) (*dgram.Endpoint, net.PacketConn) {
	t.Helper()
	peer := b.peer(t, f)
	e := dgramtest.Dial(t, b.link.Host, b.config, nettest.AddrPort(peer.LocalAddr()))
	b.checkMode(t, e)
	return e, peer
}

func (b bench) checkMode(t testing.TB, e *dgram.Endpoint) {
	t.Helper()
	info := e.Info()
	if info.Path != dgram.PathXDP || info.Native != (b.mode != rig.Generic) || info.ZeroCopy != (b.mode == rig.ZeroCopy) {
		t.Fatalf("Info is %+v, want %s mode", info, b.mode)
	}
	if (info.Reason == "") != (b.mode == rig.ZeroCopy) {
		t.Fatalf("Info.Reason is %q in %s mode", info.Reason, b.mode)
	}
}

// awaitLink waits until kernel sockets reach each other in both families.
func (b bench) awaitLink(t testing.TB) {
	t.Helper()
	for _, f := range []nettest.Family{nettest.IPv4, nettest.IPv6} {
		peer, c := b.peer(t, f), nettest.ListenUDP(t, b.link.Host, b.local(f))
		nettest.Until(t, "the link carries the kernel's traffic", func() bool {
			return probe(c, peer) && probe(peer, c)
		})
	}
}

// probe reports whether a datagram crosses now. Unlike the checks, it may lose one.
func probe(from, to net.PacketConn) bool {
	if _, err := from.WriteTo([]byte("probe"), to.LocalAddr()); err != nil {
		return false
	}
	_ = to.SetReadDeadline(time.Now().Add(300 * time.Millisecond))
	_, _, err := to.ReadFrom(make([]byte, 8))
	return err == nil
}

// payload returns bytes that differ with every size and seed.
func payload(size int, seed byte) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed, byte(size), byte(size >> 8)}).Read(p)
	return p
}

// expect reads the payloads of these distinct sizes, in any order.
func expect(t testing.TB, c net.PacketConn, sizes []int, seed byte) {
	t.Helper()
	missing := map[int]bool{}
	for _, size := range sizes {
		missing[size] = true
	}
	nettest.Check(t, c.SetReadDeadline(time.Now().Add(nettest.Patience)))
	for buf := make([]byte, rig.JumboMTU); len(missing) > 0; {
		n, _, err := c.ReadFrom(buf)
		switch {
		case err != nil:
			t.Fatalf("%v: sizes %v never arrived", err, missing)
		case !missing[n] || !bytes.Equal(buf[:n], payload(n, seed)):
			t.Fatalf("%v got %d bytes that were not sent, or twice: %.32x", c.LocalAddr(), n, buf[:n])
		}
		delete(missing, n)
	}
}

// span returns from, from+step and so on, and always to.
func span(from, to, step int) []int {
	var sizes []int
	for size := from; size < to; size += step {
		sizes = append(sizes, size)
	}
	return append(sizes, to)
}
