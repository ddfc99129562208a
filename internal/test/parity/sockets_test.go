package parity

import (
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// sharer opens a plain socket with that option. The peer may be zero.
func sharer(t *testing.T, h *testenv.Host, option int, local, peer netip.AddrPort) *net.UDPConn {
	control := func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { nettest.Check(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, option, 1)) })
	}
	c := nettest.In(t, h, func() (*net.UDPConn, error) {
		if peer.IsValid() {
			return (&net.Dialer{Control: control}).DialUDP(t.Context(), "udp", local, peer)
		}
		c, err := (&net.ListenConfig{Control: control}).ListenPacket(t.Context(), "udp", local.String())
		conn, _ := c.(*net.UDPConn)
		return conn, err
	})
	t.Cleanup(func() { _ = c.Close() }) // the test may have
	return c
}

func awaitRivalled(t *testing.T, e *dgram.Endpoint) {
	t.Helper()
	nettest.Until(t, "Info to name the other socket", func() bool { return strings.Contains(e.Info().Reason, "another socket") })
}

func awaitRings(t *testing.T, e *dgram.Endpoint) {
	t.Helper()
	nettest.Until(t, "the rings", func() bool { return e.Info().Path == dgram.PathXDP })
}

func TestAClientsOwnSocketGetsItsDatagramsAfterControl(t *testing.T) {
	likeASocket(t, func(s *subject) {
		for _, option := range []int{unix.SO_REUSEADDR, unix.SO_REUSEPORT} {
			s.set(unix.SOL_SOCKET, option, 1)
			own := sharer(s.t, s.pair.A.Host, option, s.at, s.to)
			s.arrive(3)
			nettest.Read(s.t, own)
			s.check(own.Close())
			s.set(unix.SOL_SOCKET, option, 0)
		}
		s.by(dgram.PathXDP, func() {
			s.arrive(3)
			nettest.Read(s.t, s.socket)
		})
	})
}

func TestAClientsOwnSocketGetsItsDatagramsBesideAnAdoptedOne(t *testing.T) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		at := f.Addr(p.A, 7)
		plain := sharer(t, p.A.Host, unix.SO_REUSEADDR, at, netip.AddrPort{})
		e := nettest.In(t, p.A.Host, func() (*dgram.Endpoint, error) { return dgram.Config{Interface: p.A.Name}.Adopt(t.Context(), plain) })
		defer e.Close()
		awaitRings(t, e)
		client := nettest.DialUDP(t, p.B.Host, at)
		_, err := client.Write([]byte("hello"))
		nettest.Check(t, err)
		_, from := nettest.Read(t, e)
		if n := e.Stats().KernelReceived; n > 0 {
			t.Errorf("the kernel received %d", n)
		}
		own := sharer(t, p.A.Host, unix.SO_REUSEADDR, at, from)
		_, err = client.Write([]byte("mine"))
		nettest.Check(t, err)
		nettest.Read(t, own)
	})
}

// This is how x/net's manual has a program share a port and join groups.
func TestListeningOnTheBaseOfGroupsIsASharedWildcard(t *testing.T) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p, base := nettest.Pair(t, testenv.Options{}), map[nettest.Family]string{nettest.IPv4: "224.0.0.0:7", nettest.IPv6: "[ff02::]:7"}[f]
		plain := nettest.In(t, p.A.Host, func() (net.PacketConn, error) { return net.ListenPacket("udp", base) })
		defer plain.Close()
		e := dgramtest.Listen(t, p.A.Host, dgram.Config{}, netip.MustParseAddrPort(base))
		if got, want := e.LocalAddr().String(), plain.LocalAddr().String(); got != want {
			t.Errorf("the endpoint is at %s, and a socket at %s", got, want)
		}
	})
}

func TestAPlainMemberGetsItsShare(t *testing.T) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		at, c := f.Addr(p.A, 7), dgram.Config{Interface: p.A.Name, ReusePort: true}
		e := dgramtest.Listen(t, p.A.Host, c, at)
		ally := dgramtest.Listen(t, p.A.Host, c, at)
		if info := ally.Info(); info.Path != dgram.PathXDP {
			t.Errorf("a process that has every member is on the kernel path: %s", info.Reason)
		}
		nettest.Check(t, ally.Close())
		member := sharer(t, p.A.Host, unix.SO_REUSEPORT, at, netip.AddrPort{})
		awaitRivalled(t, e)
		for range 60 {
			_, err := nettest.DialUDP(t, p.B.Host, at).Write([]byte("flow"))
			nettest.Check(t, err)
		}
		for range 5 {
			nettest.Read(t, member)
			nettest.Read(t, e)
		}
		nettest.Check(t, member.Close())
		awaitRings(t, e)
	})
}
