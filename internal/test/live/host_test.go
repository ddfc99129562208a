package live

import (
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func device(l *testenv.Link) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: l.Index}}
}

func only(a netip.Addr) *net.IPNet { return netlink.NewIPNet(a.AsSlice()) }

func family(f nettest.Family) int {
	if f == nettest.IPv4 {
		return netlink.FAMILY_V4
	}
	return netlink.FAMILY_V6
}

func mac(t *testing.T, l *testenv.Link) net.HardwareAddr {
	t.Helper()
	addr, err := l.MAC()
	check(t, err)
	return addr
}

// addAddr gives l the single address a, and waits until it is usable.
func addAddr(t *testing.T, l *testenv.Link, a netip.Addr) {
	t.Helper()
	check(t, l.AddAddr(netip.PrefixFrom(a, a.BitLen())))
	nettest.Until(t, "the address's local route", func() bool {
		routes, err := l.Host.Netlink().RouteGet(a.AsSlice())
		return err == nil && routes[0].Type == unix.RTN_LOCAL
	})
}

// via is a route from l to dst through gateway.
func via(l *testenv.Link, dst, gateway netip.Addr) *netlink.Route {
	return &netlink.Route{LinkIndex: l.Index, Dst: only(dst), Gw: gateway.AsSlice()}
}

func defaultRoute(t *testing.T, f nettest.Family, l, gateway *testenv.Link) {
	t.Helper()
	check(t, l.Host.Netlink().RouteReplace(&netlink.Route{LinkIndex: l.Index, Gw: f.Addr(gateway, 0).Addr().AsSlice()}))
}

func setNeighbour(t *testing.T, l *testenv.Link, a netip.Addr, hw net.HardwareAddr, state, flags int) {
	t.Helper()
	check(t, l.Host.Netlink().NeighSet(&netlink.Neigh{LinkIndex: l.Index, IP: a.AsSlice(), HardwareAddr: hw, State: state, Flags: flags}))
}

// neighbour returns l's entry for a, or the zero value.
func neighbour(t *testing.T, l *testenv.Link, a netip.Addr) netlink.Neigh {
	t.Helper()
	var all []netlink.Neigh
	poll(t, func() (err error) {
		all, err = l.Host.Netlink().NeighList(l.Index, netlink.FAMILY_ALL)
		return err
	})
	for _, n := range all {
		if n.IP.Equal(a.AsSlice()) {
			return n
		}
	}
	return netlink.Neigh{}
}

// impatient makes l's neighbour entries go stale, and fail, within a second.
func impatient(t *testing.T, f nettest.Family, l *testenv.Link) {
	t.Helper()
	for name, value := range map[string]string{"base_reachable_time_ms": "200", "delay_first_probe_time": "0", "retrans_time_ms": "100"} {
		check(t, l.Host.Sysctl(fmt.Sprintf("%v/neigh/%s/%s", f, l.Name, name), value))
	}
}

// twoWays is a host with a link to each of two others, which both own the
// address far and have a socket on it. The socket that gets a datagram tells
// which way it took. The route starts out through the first.
type twoWays struct {
	host        *testenv.Host
	near, other [2]*testenv.Link
	sink        [2]*net.UDPConn
	far         netip.AddrPort
	f           nettest.Family
}

func newTwoWays(t *testing.T, f nettest.Family) *twoWays {
	t.Helper()
	w := &twoWays{host: nettest.Host(t), far: at(pick(f, "198.19.0.1", "2001:db8:f::1")), f: f}
	for i := range 2 {
		var err error
		w.near[i], w.other[i], err = testenv.Join(w.host, nettest.Host(t), uint8(i), testenv.Options{})
		check(t, err)
		addAddr(t, w.other[i], w.far.Addr())
		defaultRoute(t, f, w.other[i], w.near[i])
		w.sink[i] = nettest.ListenUDP(t, w.other[i].Host, w.far)
	}
	w.route(t, 0, unix.RT_TABLE_MAIN)
	return w
}

// route makes table lead to far by the given way.
func (w *twoWays) route(t *testing.T, way, table int) {
	t.Helper()
	r := via(w.near[way], w.far.Addr(), w.f.Addr(w.other[way], 0).Addr())
	r.Table = table
	check(t, w.host.Netlink().RouteReplace(r))
}

// rule returns a rule, not yet added, that chooses the second way.
func (w *twoWays) rule(t *testing.T) *netlink.Rule {
	t.Helper()
	r := netlink.NewRule()
	r.Family, r.Table, r.Priority = family(w.f), 100, 100
	w.route(t, 1, r.Table)
	return r
}
