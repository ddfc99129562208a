package live

import (
	"errors"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// eachWay runs fn on the rings, on the kernel path and on a quiet default endpoint.
func eachWay(t *testing.T, fn func(*testing.T, dgram.Config, nettest.Family, carrier)) {
	t.Helper()
	for path, way := range map[dgram.Path]carrier{dgram.PathXDP: byXDP, dgram.PathKernel: byKernel, dgram.PathAuto: byKernel} {
		t.Run(path.String(), func(t *testing.T) {
			nettest.EachFamily(t, func(t *testing.T, f nettest.Family) { fn(t, dgram.Config{Path: path}, f, way) })
		})
	}
}

// wentBy fails unless want has carried all of e's datagrams.
func wentBy(t *testing.T, want carrier, e *dgram.Endpoint) {
	t.Helper()
	s := dgramtest.Settled(t, e)
	slow := s.KernelSent + s.KernelReceived
	if want == byXDP && slow > 0 || want == byKernel && slow < s.Transmitted+s.Received {
		t.Errorf("stats are %+v, want all by %s", s, want)
	}
}

// A kernel socket beside the endpoint shows that the error fails no call.
func TestRouterSaysUnreachableForAMoment(t *testing.T) {
	eachWay(t, func(t *testing.T, c dgram.Config, f nettest.Family, way carrier) {
		r := nettest.Routed(t, testenv.Options{})
		server := nettest.Echo(t, r.B.Host, f.Addr(r.B, port))
		judge := nettest.DialUDP(t, r.A.Host, server)
		roundTrip(t, judge, 32)
		e := dgramtest.Dial(t, r.A.Host, c, server)
		roundTrip(t, e, 32)

		router := r.RouterA.Host.Netlink()
		outage := &netlink.Route{Dst: only(server.Addr()), Type: unix.RTN_UNREACHABLE}
		check(t, router.RouteAdd(outage))
		write(t, e, random(32))
		write(t, judge, random(32))
		silent(t, judge)
		check(t, router.RouteDel(outage))
		roundTrip(t, judge, 32)
		roundTrip(t, e, 32)

		done := dgramtest.Completions(t, e, 1)[0]
		want := map[nettest.Family]error{v4: unix.EHOSTUNREACH, v6: unix.ENETUNREACH}[f]
		if done.Seq != 0 || done.Peer != server || !errors.Is(done.Err, want) {
			t.Errorf("got %+v, want seq 0, %v and %v", done, server, want)
		}
		wentBy(t, way, e)
	})
}

func TestICMPErrorsGiveCompletionsAfterCloseRead(t *testing.T) {
	eachWay(t, func(t *testing.T, c dgram.Config, f nettest.Family, way carrier) {
		p := nettest.Pair(t, testenv.Options{})
		to := f.Addr(p.B, port)
		setNeighbour(t, p.A, to.Addr(), mac(t, p.B), netlink.NUD_PERMANENT, 0)
		for _, e := range []*dgram.Endpoint{dgramtest.Dial(t, p.A.Host, c, to), dgramtest.Listen(t, p.A.Host, c, f.Addr(p.A, 0))} {
			check(t, e.CloseRead())
			for range 2 {
				sendTo(t, e, random(32), to)
				done := dgramtest.Completions(t, e, 1)[0]
				if done.Seq != 0 || done.Peer != to || !errors.Is(done.Err, unix.ECONNREFUSED) {
					t.Fatalf("got %+v, want seq 0, %v and ECONNREFUSED", done, to)
				}
			}
			wentBy(t, way, e)
		}
	})
}
