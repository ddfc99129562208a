package live

import (
	"net"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// segmented writes one GSO batch, and fails unless e gets its datagrams apart.
func segmented(t *testing.T, c *net.UDPConn, e *dgram.Endpoint) {
	t.Helper()
	const size = 400
	raw, err := c.SyscallConn()
	check(t, err)
	check(t, raw.Control(func(fd uintptr) { check(t, unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_SEGMENT, size)) }))
	// The first would pass for one datagram, and the second is more than one Recv.
	for _, batch := range [][]byte{random(3 * size), random(100*size + 7)} {
		write(t, c, batch)
		for want := range slices.Chunk(batch, size) {
			expect(t, e, want)
		}
	}
	silent(t, e)
}

func TestKernelSenders(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		addr := f.Addr(p.A, port)
		e := dgramtest.Listen(t, p.A.Host, c, addr)
		for name, h := range map[string]*testenv.Host{"remote": p.B.Host, "local": p.A.Host} {
			t.Run(name, func(t *testing.T) {
				peer := nettest.DialUDP(t, h, addr)
				for _, size := range []int{0, 32, f.MaxPayload(1500), f.MaxPayload(1500) + 1, 9000, 65507} {
					sent := random(size)
					write(t, peer, sent)
					source := expect(t, e, sent)
					_, err := e.WriteToUDPAddrPort(sent, source)
					check(t, err)
					expect(t, peer, sent)
				}
				segmented(t, peer, e)
			})
		}
	})
}

func TestConnectedEndpointHearsOnlyItsPeer(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		e, sink := connected(t, c, f, p.A, p.B)
		second := pick(f, "198.18.0.7", "2001:db8::7")
		addAddr(t, p.B, second)
		for _, stranger := range []netip.AddrPort{f.Addr(p.B, port+1), at(second)} {
			write(t, toward(nettest.ListenUDP(t, p.B.Host, stranger), e), random(32))
		}
		silent(t, e)
		nettest.Until(t, "the kernel to count both", func() bool { return nettest.Counters(t, p.A.Host).NoPorts == 2 })
		receivesBy(t, usual(c), e, toward(sink, e))
	})
}
