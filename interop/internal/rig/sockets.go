package rig

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/testenv"
)

// Open returns the socket that open makes inside h.
func Open[C io.Closer](t testing.TB, h *testenv.Host, open func() (C, error)) (c C) {
	t.Helper()
	Check(t, h.Do(func() (err error) {
		c, err = open()
		return err
	}))
	t.Cleanup(func() { _ = c.Close() }) // the test may have closed it
	return c
}

// Dial returns an endpoint in h that is connected to peer.
func Dial(t testing.TB, h *testenv.Host, c dgram.Config, peer netip.AddrPort) *dgram.Endpoint {
	t.Helper()
	return Open(t, h, func() (*dgram.Endpoint, error) { return c.Dial(t.Context(), "udp", peer.String()) })
}

// Listen returns an endpoint in h that is bound to addr.
func Listen(t testing.TB, h *testenv.Host, c dgram.Config, addr netip.AddrPort) *dgram.Endpoint {
	t.Helper()
	return Open(t, h, func() (*dgram.Endpoint, error) { return c.Listen(t.Context(), "udp", addr.String()) })
}

// EachPath runs fn as a subtest for PathXDP and for PathKernel.
func EachPath(t *testing.T, fn func(*testing.T, dgram.Path)) {
	for _, p := range []dgram.Path{dgram.PathXDP, dgram.PathKernel} {
		t.Run(p.String(), func(t *testing.T) { fn(t, p) })
	}
}

// Settled waits until every accepted datagram has its outcome, and returns the
// counters. It does not flush.
func Settled(t testing.TB, e *dgram.Endpoint) (s dgram.Stats) {
	t.Helper()
	Until(t, "every datagram's outcome", func() bool {
		s = e.Stats()
		return s.Accepted == s.Transmitted+s.Failed+s.Unconfirmed
	})
	return s
}

// DialUDP returns a connected kernel socket in h.
func DialUDP(t testing.TB, h *testenv.Host, peer netip.AddrPort) *net.UDPConn {
	t.Helper()
	return enlarge(t, Open(t, h, func() (*net.UDPConn, error) { return net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(peer)) }))
}

// ListenUDP returns a kernel socket in h that is bound to addr.
func ListenUDP(t testing.TB, h *testenv.Host, addr netip.AddrPort) *net.UDPConn {
	t.Helper()
	return enlarge(t, Open(t, h, func() (*net.UDPConn, error) { return net.ListenUDP("udp", net.UDPAddrFromAddrPort(addr)) }))
}

// enlarge makes the receive buffer hold a test's whole burst.
func enlarge(t testing.TB, c *net.UDPConn) *net.UDPConn {
	t.Helper()
	raw, err := c.SyscallConn()
	Check(t, err)
	Check(t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 32<<20) }))
	Check(t, err)
	return c
}

// Echo serves a kernel socket in h that returns each datagram to its sender, and
// returns its address.
func Echo(t testing.TB, h *testenv.Host, addr netip.AddrPort) netip.AddrPort {
	t.Helper()
	var server sync.WaitGroup
	t.Cleanup(server.Wait) // runs after the socket has closed
	c := ListenUDP(t, h, addr)
	server.Go(func() {
		buf := make([]byte, 1<<16)
		for err := error(nil); !errors.Is(err, net.ErrClosed); {
			var n int
			var from net.Addr
			if n, from, err = c.ReadFrom(buf); err == nil {
				_, err = c.WriteTo(buf[:n], from)
			}
		}
	})
	return AddrPort(c.LocalAddr())
}

// AddrPort converts a *net.UDPAddr. The result is never IPv4-mapped.
func AddrPort(a net.Addr) netip.AddrPort {
	ap := a.(*net.UDPAddr).AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}

// Read returns c's next datagram and its source. It replaces c's read deadline.
func Read(t testing.TB, c net.PacketConn) ([]byte, netip.AddrPort) {
	t.Helper()
	Check(t, c.SetReadDeadline(time.Now().Add(Patience)))
	buf := make([]byte, 1<<16)
	n, from, err := c.ReadFrom(buf)
	Check(t, err)
	return buf[:n], AddrPort(from)
}
