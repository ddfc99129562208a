package live

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// limitIs waits until e takes limit bytes, and checks that they arrive and that
// one more is refused.
func limitIs(t *testing.T, limit int, e *dgram.Endpoint, sink net.PacketConn) {
	t.Helper()
	poll(t, func() error {
		if got := e.Info().MaxPayload; got != limit {
			return fmt.Errorf("MaxPayload is %d, want %d", got, limit)
		}
		return nil
	})
	_, err := e.Send(random(limit+1), 0)
	wantErr(t, err, unix.EMSGSIZE)
	p := random(limit)
	send(t, e, p, 0)
	nettest.Until(t, "the largest datagram", func() bool { return shows(t, sink, p) })
}

func TestOwnMTUChanges(t *testing.T) {
	t.Parallel()
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		e, sink := connected(t, c, f, p.A, p.B)
		for _, mtu := range []int{1300, 1500, 9000, 1280} {
			check(t, errors.Join(p.B.SetMTU(mtu), p.A.SetMTU(mtu)))
			limitIs(t, f.MaxPayload(mtu), e, sink)
			back := random(f.MaxPayload(mtu))
			write(t, toward(sink, e), back)
			expect(t, e, back)
		}
	})
}

func TestRouteHasItsOwnMTU(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		r := nettest.Routed(t, testenv.Options{})
		e, sink := connected(t, c, f, r.A, r.B)
		route := via(r.A, f.Addr(r.B, 0).Addr(), f.Addr(r.RouterA, 0).Addr())
		route.MTU = 1350
		check(t, r.A.Host.Netlink().RouteAdd(route))
		limitIs(t, f.MaxPayload(1350), e, sink)
		check(t, r.A.Host.Netlink().RouteDel(route))
		limitIs(t, f.MaxPayload(1500), e, sink)
	})
}

const narrow = 1300

func narrowRouter(t *testing.T) *testenv.Routed {
	t.Helper()
	r := nettest.Routed(t, testenv.Options{})
	check(t, errors.Join(r.RouterB.SetMTU(narrow), r.B.SetMTU(narrow)))
	return r
}

// meetNarrowHop sends a datagram that the router cannot pass, and awaits its word.
func meetNarrowHop(t *testing.T, e *dgram.Endpoint, to netip.AddrPort) {
	t.Helper()
	sendTo(t, e, random(1400), to)
	if c := dgramtest.Completions(t, e, 1)[0]; c.Seq != 0 || c.Peer != to || !errors.Is(c.Err, unix.EMSGSIZE) {
		t.Fatalf("got %+v, want seq 0, %v and EMSGSIZE", c, to)
	}
}

func TestRouterHasSmallerMTU(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		r := narrowRouter(t)
		e, sink := connected(t, c, f, r.A, r.B)
		meetNarrowHop(t, e, f.Addr(r.B, port))
		limitIs(t, f.MaxPayload(narrow), e, sink)
		sendsBy(t, usual(c), e, f.Addr(r.B, port), sink)

		// As on a socket, one Write hears of the error and the next is fragmented.
		big := random(1400)
		_, err := e.Write(big)
		wantErr(t, err, unix.EMSGSIZE)
		write(t, e, big)
		expect(t, sink, big)
	})
}

func TestPathMTUIsPerPeer(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		r := narrowRouter(t)
		e := dgramtest.Listen(t, r.A.Host, c, f.Addr(r.A, port))
		near, far := f.Addr(r.RouterA, port), f.Addr(r.B, port)
		nearSink, farSink := nettest.ListenUDP(t, r.RouterA.Host, near), nettest.ListenUDP(t, r.B.Host, far)
		sendsBy(t, usual(c), e, far, farSink)
		meetNarrowHop(t, e, far)
		nettest.Until(t, "SendTo to refuse what the path cannot take", func() bool {
			_, err := e.SendTo(random(f.MaxPayload(narrow)+1), far, 0)
			return errors.Is(err, unix.EMSGSIZE)
		})
		fits, full := random(f.MaxPayload(narrow)), random(f.MaxPayload(1500))
		sendTo(t, e, fits, far)
		expect(t, farSink, fits)
		sendTo(t, e, full, near)
		expect(t, nearSink, full)
	})
}

// The kernel announces neither the learning nor the end of a path MTU.
func TestPathMTUExpires(t *testing.T) {
	t.Parallel()
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		t.Parallel()
		r := narrowRouter(t)
		check(t, r.A.Host.Sysctl(f.String()+"/route/mtu_expires", "2"))
		e, sink := connected(t, c, f, r.A, r.B)
		meetNarrowHop(t, e, f.Addr(r.B, port))
		check(t, errors.Join(r.RouterB.SetMTU(1500), r.B.SetMTU(1500)))
		poll(t, func() error {
			time.Sleep(moment)
			p := random(f.MaxPayload(1500))
			if _, err := e.Send(p, 0); err != nil {
				return err
			}
			expect(t, sink, p)
			return nil
		})
	})
}

// Router advertisements set this MTU too. No event of the link goes with it.
func TestIPv6MTUOfTheLinkChanges(t *testing.T) {
	t.Parallel()
	p := nettest.Pair(t, testenv.Options{})
	e, sink := connected(t, fast, v6, p.A, p.B)
	time.Sleep(4 * moment) // for the events of setting up to end
	sendsBy(t, byXDP, e, at(p.B.IPv6), sink)
	check(t, p.A.Host.Sysctl("ipv6/conf/"+p.A.Name+"/mtu", "1300"))
	limitIs(t, v6.MaxPayload(1300), e, sink)
}
