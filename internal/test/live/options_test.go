package live

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func setOption(t *testing.T, e *dgram.Endpoint, level, name, value int) {
	t.Helper()
	var err error
	check(t, e.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), level, name, value) }))
	check(t, err)
}

func TestRingsFollowOptionsSetThroughControl(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		e, sink := connected(t, auto(p.A), f, p.A, p.B)
		tap, to := nettest.NewTap(t, p.B), f.Addr(p.B, port)
		if f == nettest.IPv4 {
			setOption(t, e, unix.SOL_IP, unix.IP_TTL, 7)
		} else {
			setOption(t, e, unix.SOL_IPV6, unix.IPV6_UNICAST_HOPS, 7)
		}
		sendsBy(t, byXDP, e, to, sink)
		if got := last(t, tap).ttl; got != 7 {
			t.Errorf("the hop limit is %d, want 7", got)
		}

		setOption(t, e, unix.SOL_UDP, unix.UDP_SEGMENT, 1000)
		fellBack(t, e, "UDP_SEGMENT")
		sendsBy(t, byKernel, e, to, sink)
		receivesBy(t, byKernel, e, toward(sink, e))
		setOption(t, e, unix.SOL_UDP, unix.UDP_SEGMENT, 0)
		becomes(t, e, dgram.PathXDP)
		sendsBy(t, byXDP, e, to, sink)
		receivesBy(t, byXDP, e, toward(sink, e))
	})
}

func TestSoleMemberFollowsAnInterfaceMadeAgain(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		c := sole(p.A)
		e := dgramtest.Listen(t, p.A.Host, c, group(f))
		check(t, p.A.Delete())
		a, b, err := testenv.Join(p.A.Host, p.B.Host, 1, testenv.Options{}) // with another index
		check(t, err)
		check(t, a.Host.Netlink().LinkAddAltName(device(a), p.A.Name))
		receivesBy(t, byXDP, e, groupSender(t, f, b, a))
	})
}

func TestRoutesFollowTheSocketsDevice(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	e, sink := dgramtest.Listen(t, p.A.Host, dgram.Config{}, wildcard(v4)), nettest.ListenUDP(t, p.B.Host, wildcard(v4))
	setOption(t, e, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, p.A.Index)
	sendsBy(t, byKernel, e, at(pick(v4, "255.255.255.255", "")), sink) // there is no default route
}

func TestInfoSaysThatARuleKeepsSendsWithTheKernel(t *testing.T) {
	t.Parallel()
	p := nettest.Pair(t, testenv.Options{})
	nettest.Shell(t, p.A.Host, "nft 'add table ip t; add chain ip t o { type filter hook output priority 0; }; add rule ip t o ip dscp set cs3'")
	to := at(p.B.IPv4)
	e, sink := dgramtest.Dial(t, p.A.Host, auto(p.A), to), nettest.ListenUDP(t, p.B.Host, to)
	for range 5 {
		sendsBy(t, byKernel, e, to, sink)
	}
	nettest.Until(t, "Info to say so", func() bool {
		sendsBy(t, byKernel, e, to, sink)
		return e.Info().Path == dgram.PathKernel
	})
	fellBack(t, e, "chain o of table ip t")
	nettest.Shell(t, p.A.Host, "nft flush chain ip t o")
	sendsBy(t, byXDP, e, to, sink)
	becomes(t, e, dgram.PathXDP)
}

func TestSendsAfterCloseReadLeaveNothingOnTheErrorQueue(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	nettest.Shell(t, p.A.Host, "nft 'add table ip t; add chain ip t o { type filter hook output priority 0; }; add rule ip t o ip dscp set cs3'")
	to := at(p.B.IPv4)
	e, sink := dgramtest.Dial(t, p.A.Host, auto(p.A), to), nettest.ListenUDP(t, p.B.Host, to)
	successor, err := e.File()
	check(t, err)
	defer successor.Close()
	check(t, e.CloseRead())
	for range 10 {
		sendsBy(t, byKernel, e, to, sink)
	}
	fds := []unix.PollFd{{Fd: int32(successor.Fd())}}
	if n, _ := unix.Poll(fds, 0); n > 0 {
		t.Errorf("the successor's socket has the events %#x", fds[0].Revents)
	}
}
