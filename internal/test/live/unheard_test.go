package live

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// asleep runs fn while the child is stopped.
func (c *child) asleep(t *testing.T, fn func()) {
	t.Helper()
	check(t, c.cmd.Process.Signal(unix.SIGSTOP))
	check(t, unix.Waitid(unix.P_PID, c.cmd.Process.Pid, new(unix.Siginfo), unix.WSTOPPED|unix.WNOWAIT, nil))
	fn()
	check(t, c.cmd.Process.Signal(unix.SIGCONT))
}

// chatter makes more events than a netlink socket holds, so later ones are lost.
func chatter(t *testing.T, l *testenv.Link) {
	t.Helper()
	route := &netlink.Route{LinkIndex: l.Index, Dst: only(netip.MustParseAddr("198.19.1.1"))}
	for range 3000 {
		check(t, l.Host.Netlink().RouteAdd(route))
		check(t, l.Host.Netlink().RouteDel(route))
	}
}

// The process hears of the deletion only when the index is in use again, or never.
func TestInterfaceReplacedUnseen(t *testing.T) {
	for _, lost := range []bool{false, true} {
		t.Run(fmt.Sprint("events lost=", lost), func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{})
			server := spawn(t, p.A.Host, job{Path: dgram.PathXDP, Addr: at(p.A.IPv4)}, nil)
			roundTrip(t, nettest.DialUDP(t, p.B.Host, at(p.A.IPv4)), 32)
			server.asleep(t, func() {
				if lost {
					chatter(t, p.A)
				}
				check(t, p.A.Delete())
				_, _, err := testenv.Join(p.A.Host, p.B.Host, 0, testenv.Options{})
				check(t, err)
			})
			echoesBy(t, byXDP, p.A.Host, nettest.DialUDP(t, p.B.Host, at(p.A.IPv4)))
		})
	}
}

func TestNeighbourChangeThatWasLost(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	setNeighbour(t, p.A, p.B.IPv4, mac(t, p.B), netlink.NUD_PERMANENT, 0)
	server := spawn(t, p.A.Host, job{Path: dgram.PathXDP, Addr: at(p.A.IPv4)}, nil)
	echoes(t, p)
	server.asleep(t, func() {
		chatter(t, p.A)
		check(t, p.B.SetMAC(otherMAC))
		setNeighbour(t, p.A, p.B.IPv4, otherMAC, netlink.NUD_PERMANENT, 0)
	})
	echoes(t, p)
	if s := server.stop(t); s.KernelSent != 0 {
		t.Errorf("stats are %+v", s)
	}
}

// echoes waits until a server at A answers.
func echoes(t *testing.T, p *testenv.Pair) {
	t.Helper()
	client := nettest.DialUDP(t, p.B.Host, at(p.A.IPv4))
	nettest.Until(t, "an echo", func() bool {
		probe := random(32)
		write(t, client, probe)
		return shows(t, client, probe)
	})
}

// The kernel announces no redirect.
func TestRouterRedirects(t *testing.T) {
	t.Parallel()
	r := nettest.Routed(t, testenv.Options{})
	better, router := netip.MustParseAddr("198.18.0.3"), r.RouterA.Host
	check(t, r.A.Host.Sysctl("ipv4/conf/veth0/accept_redirects", "1"))
	check(t, r.A.Host.Sysctl("ipv4/conf/veth0/shared_media", "1"))
	check(t, router.Sysctl("ipv4/conf/veth0/send_redirects", "1"))
	e, _ := connected(t, fast, v4, r.A, r.B)
	for _, l := range []*testenv.Link{r.A, r.RouterA} {
		setNeighbour(t, l, better, otherMAC, netlink.NUD_PERMANENT, 0)
	}
	check(t, router.Netlink().RouteAdd(via(r.RouterA, r.B.IPv4, better)))
	framesGoTo(t, otherMAC, e, nettest.NewTap(t, r.RouterA))
}
