package live

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestRouteMovesToAnotherInterface(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		w := newTwoWays(t, f)
		for _, e := range []*dgram.Endpoint{dgramtest.Dial(t, w.host, c, w.far), dgramtest.Listen(t, w.host, c, f.Addr(w.near[0], 0))} {
			sendsBy(t, usual(c), e, w.far, w.sink[0])
			w.route(t, 1, unix.RT_TABLE_MAIN)
			sendsBy(t, byKernel, e, w.far, w.sink[1])
			receivesBy(t, byKernel, e, toward(w.sink[1], e))
			w.route(t, 0, unix.RT_TABLE_MAIN)
			sendsBy(t, usual(c), e, w.far, w.sink[0])
		}
	})
}

func TestGatewayChanges(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		r := nettest.Routed(t, testenv.Options{})
		e, _ := connected(t, fast, f, r.A, r.B)
		gateway := pick(f, "198.18.0.3", "2001:db8::3")
		setNeighbour(t, r.A, gateway, otherMAC, netlink.NUD_PERMANENT, 0)
		tap := nettest.NewTap(t, r.RouterA)
		route := via(r.A, f.Addr(r.B, 0).Addr(), gateway)
		check(t, r.A.Host.Netlink().RouteAdd(route))
		framesGoTo(t, otherMAC, e, tap)
		check(t, r.A.Host.Netlink().RouteDel(route))
		framesGoTo(t, mac(t, r.RouterA), e, tap)
	})
}

// framesGoTo waits until e's fast path addresses its frames to want.
func framesGoTo(t *testing.T, want net.HardwareAddr, e *dgram.Endpoint, tap *nettest.Tap) {
	t.Helper()
	poll(t, func() error {
		before := dgramtest.Settled(t, e)
		send(t, e, random(32), 0)
		got, after := last(t, tap).dstMAC, dgramtest.Settled(t, e)
		if !bytes.Equal(got, want) || after.KernelSent != before.KernelSent {
			return fmt.Errorf("frames go to %v, want %v on the fast path; %+v", got, want, after)
		}
		return nil
	})
}

func TestIPv4RouteThroughIPv6Gateway(t *testing.T) {
	r := nettest.Routed(t, testenv.Options{})
	// Only the IPv6 gateway leads anywhere.
	setNeighbour(t, r.A, r.RouterA.IPv4, otherMAC, netlink.NUD_PERMANENT, 0)
	check(t, r.A.Host.Netlink().RouteAdd(&netlink.Route{
		LinkIndex: r.A.Index, Dst: only(r.B.IPv4), Via: &netlink.Via{AddrFamily: netlink.FAMILY_V6, Addr: r.RouterA.IPv6.AsSlice()},
	}))
	sink := nettest.ListenUDP(t, r.B.Host, at(r.B.IPv4))
	e := dgramtest.Dial(t, r.A.Host, fast, at(r.B.IPv4))
	for range 10 {
		p := random(32)
		send(t, e, p, 0)
		expect(t, sink, p)
	}
}

func TestRoutingRules(t *testing.T) {
	t.Parallel()
	const mark = 7
	for name, selects := range map[string]func(*netlink.Rule, netip.Addr){
		"source":           func(r *netlink.Rule, local netip.Addr) { r.Src = only(local) },
		"mark":             func(r *netlink.Rule, _ netip.Addr) { r.Mark = mark },
		"tos":              func(r *netlink.Rule, _ netip.Addr) { r.Tos = 0x10 },
		"source port":      func(r *netlink.Rule, _ netip.Addr) { r.Sport = netlink.NewRulePortRange(port, port) },
		"destination port": func(r *netlink.Rule, _ netip.Addr) { r.Dport = netlink.NewRulePortRange(port, port) },
		"protocol":         func(r *netlink.Rule, _ netip.Addr) { r.IPProto = unix.IPPROTO_UDP },
	} {
		t.Run(name, func(t *testing.T) {
			nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
				w := newTwoWays(t, f)
				c := dgram.Config{Path: dgram.PathXDP, Mark: mark, TOS: 0x10, LocalAddr: f.Addr(w.near[1], port)}
				rule := w.rule(t)
				selects(rule, c.LocalAddr.Addr())
				check(t, w.host.Netlink().RuleAdd(rule))
				e := dgramtest.Dial(t, w.host, c, w.far)
				if got := e.Info().Interface; got != w.near[1].Name {
					t.Fatalf("Dial chose %s, but the rule says %s", got, w.near[1].Name)
				}
				sendsBy(t, byXDP, e, w.far, w.sink[1])
				silent(t, w.sink[0])

				// A connected kernel socket keeps its IPv6 route when a rule changes,
				// so the route is set again to have the kernel look.
				check(t, w.host.Netlink().RuleDel(rule))
				w.route(t, 1, rule.Table)
				sendsBy(t, byKernel, e, w.far, w.sink[0])
				check(t, w.host.Netlink().RuleAdd(rule))
				sendsBy(t, byXDP, e, w.far, w.sink[1])
			})
		})
	}
}

func TestListenerRoutesEachReplyByItsSource(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		w := newTwoWays(t, f)
		rule := w.rule(t)
		rule.Src = only(f.Addr(w.near[1], 0).Addr())
		check(t, w.host.Netlink().RuleAdd(rule))
		e := dgramtest.Listen(t, w.host, on(fast, w.near[0]), wildcard(f))
		echo(t, e)
		for i := range 10 {
			way, p := i%2, random(32)
			_, err := w.sink[way].WriteToUDPAddrPort(p, f.Addr(w.near[way], port))
			check(t, err)
			if from := expect(t, w.sink[way], p); from != f.Addr(w.near[way], port) {
				t.Fatalf("asked %v, and %v answered", f.Addr(w.near[way], port), from)
			}
		}
		if s := dgramtest.Settled(t, e); s.KernelReceived == s.Received || s.KernelSent == s.Transmitted {
			t.Errorf("stats are %+v, want the first way on the rings", s)
		}
	})
}

func TestRouteThatRefuses(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		r := nettest.Routed(t, testenv.Options{})
		e, sink := connected(t, c, f, r.A, r.B)
		to, nl := f.Addr(r.B, port), r.A.Host.Netlink()
		judge := nettest.DialUDP(t, r.A.Host, to)
		refusedAlike := func() {
			t.Helper()
			failsWith(t, refusalOf(t, judge), e, to)
		}
		for _, kind := range []int{unix.RTN_UNREACHABLE, unix.RTN_PROHIBIT, unix.RTN_BLACKHOLE} {
			route := &netlink.Route{Dst: only(to.Addr()), Type: kind}
			check(t, nl.RouteAdd(route))
			refusedAlike()
			check(t, nl.RouteDel(route))
			sendsBy(t, usual(c), e, to, sink)
		}
		check(t, nl.RouteDel(&netlink.Route{LinkIndex: r.A.Index, Gw: f.Addr(r.RouterA, 0).Addr().AsSlice()}))
		refusedAlike()
		defaultRoute(t, f, r.A, r.RouterA)
		sendsBy(t, usual(c), e, to, sink)
	})
}

// More events than a netlink socket holds must not hide the one that matters.
func TestRouteChangeAmidThousands(t *testing.T) {
	w := newTwoWays(t, nettest.IPv4)
	e := dgramtest.Dial(t, w.host, fast, w.far)
	sendsBy(t, byXDP, e, w.far, w.sink[0])
	dst := netip.MustParseAddr("198.19.1.0")
	for i := range 5000 {
		dst = dst.Next()
		check(t, w.host.Netlink().RouteAdd(via(w.near[0], dst, w.other[0].IPv4)))
		if i == 4000 {
			w.route(t, 1, unix.RT_TABLE_MAIN)
		}
	}
	sendsBy(t, byKernel, e, w.far, w.sink[1])
	w.route(t, 0, unix.RT_TABLE_MAIN)
	sendsBy(t, byXDP, e, w.far, w.sink[0])
}
