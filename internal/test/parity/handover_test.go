package parity

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// inherit returns what another process gets of from's socket.
func inherit(t *testing.T, from interface{ File() (*os.File, error) }) *net.UDPConn {
	t.Helper()
	file, err := from.File()
	check(t, err)
	defer file.Close()
	c, err := net.FilePacketConn(file)
	check(t, err)
	t.Cleanup(func() { _ = c.Close() }) // Adopt may have
	socket, _ := c.(*net.UDPConn)
	return socket
}

// adopt returns an endpoint on the rings that shares plain's socket.
func adopt(t *testing.T, l *testenv.Link, plain *net.UDPConn) *dgram.Endpoint {
	t.Helper()
	c := inherit(t, plain)
	e := nettest.In(t, l.Host, func() (*dgram.Endpoint, error) { return dgram.Config{Interface: l.Name}.Adopt(t.Context(), c) })
	t.Cleanup(func() { check(t, e.Abort()) })
	awaitRings(t, e)
	return e
}

func setOption(t *testing.T, c syscall.Conn, level, name, value int) {
	t.Helper()
	raw, err := c.SyscallConn()
	check(t, err)
	check(t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), level, name, value) }))
	check(t, err)
}

// eachHandover runs fn on an endpoint and a plain socket that are one, whichever came first.
func eachHandover(t *testing.T, fn func(t *testing.T, r *testenv.Routed, f nettest.Family, e *dgram.Endpoint, plain *net.UDPConn)) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		t.Parallel()
		r := nettest.Routed(t, testenv.Options{})
		for _, h := range []*testenv.Host{r.RouterA.Host, r.B.Host} {
			check(t, errors.Join(h.Sysctl("ipv4/icmp_ratemask", "0"), h.Sysctl("ipv6/icmp/ratelimit", "0")))
		}
		t.Run("Adopt", func(t *testing.T) {
			plain := nettest.ListenUDP(t, r.A.Host, netip.AddrPortFrom(netip.IPv6Unspecified(), 7))
			fn(t, r, f, adopt(t, r.A, plain), plain)
		})
		t.Run("File", func(t *testing.T) {
			e := dgramtest.Listen(t, r.A.Host, dgram.Config{Interface: r.A.Name}, f.Addr(r.A, 8))
			fn(t, r, f, e, inherit(t, e))
		})
	})
}

func TestOnlyTheEndpointHearsOfASharedSocketsICMPErrors(t *testing.T) {
	eachHandover(t, func(t *testing.T, r *testenv.Routed, f nettest.Family, e *dgram.Endpoint, plain *net.UDPConn) {
		closed := f.Addr(r.B, 1)
		for i := range 20 {
			_, err := plain.WriteToUDPAddrPort(make([]byte, i*100), closed)
			check(t, err)
			if c := dgramtest.Completions(t, e, 1)[0]; c.Seq != 0 || c.Peer != closed || !errors.Is(c.Err, syscall.ECONNREFUSED) {
				t.Fatalf("the endpoint has %+v", c)
			}
		}
		check(t, plain.SetReadDeadline(time.Now().Add(brief)))
		if _, err := plain.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the plain socket read %v", err)
		}
	})
}

func TestASharedSocketsEndpointFollowsThePathMTU(t *testing.T) {
	eachHandover(t, func(t *testing.T, r *testenv.Routed, f nettest.Family, e *dgram.Endpoint, _ *net.UDPConn) {
		mtu := 1500 - 10*int(nettest.AddrPort(e.LocalAddr()).Port()) // less for each handover
		check(t, r.RouterB.SetMTU(mtu))
		peer, payload := nettest.ListenUDP(t, r.B.Host, f.Addr(r.B, 9)), make([]byte, f.MaxPayload(mtu)+1)
		_, err := e.SendTo(payload, f.Addr(r.B, 9), 0)
		check(t, err)
		if c := dgramtest.Completions(t, e, 1)[0]; !errors.Is(c.Err, syscall.EMSGSIZE) {
			t.Fatalf("the endpoint has %+v", c)
		}
		_, err = e.WriteTo(payload, peer.LocalAddr())
		check(t, err)
		nettest.Read(t, peer)
	})
}

func TestASharersUDPGROMergesNothingForTheEndpoint(t *testing.T) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		const segments, size = 5, 100
		p := nettest.Pair(t, testenv.Options{})
		e := dgramtest.Listen(t, p.A.Host, dgram.Config{}, f.Addr(p.A, 7))
		setOption(t, inherit(t, e), unix.SOL_UDP, unix.UDP_GRO, 1)
		client := nettest.DialUDP(t, p.B.Host, f.Addr(p.A, 7))
		setOption(t, client, unix.SOL_UDP, unix.UDP_SEGMENT, size)
		_, err := client.Write(make([]byte, segments*size))
		check(t, err)
		for range segments {
			if got, _ := nettest.Read(t, e); len(got) != size {
				t.Fatalf("read %d bytes", len(got))
			}
		}
	})
}

func TestAnAdoptedConnectedEndpointHearsOfAClosedPort(t *testing.T) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		e := adopt(t, p.A, nettest.DialUDP(t, p.A.Host, f.Addr(p.B, 1)))
		check(t, e.SetDeadline(time.Now().Add(nettest.Patience)))
		for range 3 {
			_, err := e.Write([]byte("x"))
			check(t, err)
			if _, err := e.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNREFUSED) {
				t.Fatalf("Read gave %v", err)
			}
		}
		if s := e.Stats(); s.KernelSent == s.Accepted {
			t.Errorf("the rings sent nothing: %+v", s)
		}
	})
}
