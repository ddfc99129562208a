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
		e, sink := connected(t, dgram.Config{}, f, p.A, p.B)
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

func TestSurviveOutagesAnswersOnAnInterfaceMadeAgain(t *testing.T) {
	eachFastPath(t, func(t *testing.T, c dgram.Config) {
		for _, named := range []bool{false, true} {
			p, c, bind := nettest.Pair(t, testenv.Options{}), c, at(pick(v4, "198.18.0.1", ""))
			if c.SurviveOutages = true; named {
				c, bind = on(c, p.A), wildcard(v4)
			}
			e := dgramtest.Listen(t, p.A.Host, c, bind)
			echo(t, e)
			check(t, p.A.Delete())
			becomes(t, e, dgram.PathKernel, "deleted")
			a, b, err := testenv.Join(p.A.Host, p.B.Host, 0, testenv.Options{})
			check(t, err)
			becomes(t, e, dgram.PathXDP)
			roundTrip(t, nettest.DialUDP(t, b.Host, at(a.IPv4)), 32)
			if s := e.Stats(); s.KernelReceived != 0 {
				t.Errorf("stats are %+v", s)
			}
		}
	})
}
