package host_test

import (
	"net/netip"
	"testing"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// addressesAfter runs a script in the host, and returns what h then has.
func addressesAfter(t *testing.T, in *testenv.Host, h *host.Host, script string) *host.Addresses {
	t.Helper()
	nettest.Shell(t, in, script)
	h.Sync()
	own, err := h.Addresses()
	nettest.Check(t, err)
	return own
}

func open(t *testing.T, in *testenv.Host) *host.Host {
	t.Helper()
	h := nettest.In(t, in, func() (*host.Host, error) { return host.Open(t.Context()) })
	t.Cleanup(h.Close)
	return h
}

func TestAddressesAreReadAgainOnlyForLocalRoutes(t *testing.T) {
	a := nettest.Host(t)
	h, addr := open(t, a), netip.MustParseAddr("198.18.0.1")
	// So many that the listing has several parts.
	first := addressesAfter(t, a, h, `for i in $(seq 0 999); do echo address add 198.18.$((i/250)).$((i%250+1)) dev lo; done | ip -batch -`)
	for own := range first.Links {
		if !own.IsLoopback() && !first.Reaches(own, 1) {
			t.Fatalf("%v is not reached", own)
		}
	}
	if addressesAfter(t, a, h, `ip route add blackhole 198.19.0.1; ip route add blackhole 2001:db8::9; ip route add local 198.19.1.0/24 dev lo`) != first {
		t.Error("routes that cannot matter had the addresses read again")
	}
	if own := addressesAfter(t, a, h, `ip route del local 198.18.0.1 dev lo table local`); own.Reaches(addr, 1) || !own.Has(addr, 1) {
		t.Errorf("without its route, Reaches is %v and Has is %v", own.Reaches(addr, 1), own.Has(addr, 1))
	}
}

func TestLinkLocalAddressNeedsTheRouteOfItsLink(t *testing.T) {
	a, b := nettest.Host(t), nettest.Host(t)
	h, addr := open(t, a), netip.MustParseAddr("fe80::1")
	var links [2]*testenv.Link
	for i := range links {
		var err error
		links[i], _, err = testenv.Join(a, b, uint8(i), testenv.Options{})
		nettest.Check(t, err)
		nettest.Check(t, links[i].AddAddr(netip.PrefixFrom(addr, 64)))
		nettest.Until(t, "the route, which IPv6 adds in the background", func() bool {
			return addressesAfter(t, a, h, "true").Reaches(addr, links[i].Index)
		})
	}
	own := addressesAfter(t, a, h, "ip -6 route del local fe80::1 table local dev "+links[0].Name)
	if without, with := own.Reaches(addr, links[0].Index), own.Reaches(addr, links[1].Index); without || !with {
		t.Errorf("Reaches is %v on the link without the route, and %v on the other", without, with)
	}
}
