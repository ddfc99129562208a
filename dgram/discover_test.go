package dgram_test

import (
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func discover(t *testing.T, h *testenv.Host, f dgram.Filter) []dgram.Domain {
	t.Helper()
	return nettest.In(t, h, func() ([]dgram.Domain, error) { return dgram.Discover(f) })
}

func TestDiscoverDescribesAnInterface(t *testing.T) {
	nettest.NoLeaks(t)
	l := nettest.Pair(t, testenv.Options{Queues: 3, MTU: 9000}).A
	nettest.Check(t, l.Host.Netlink().LinkAddAltName(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: l.Index}}, "the-storage-network"))
	nettest.Check(t, l.AddAddr(netip.MustParsePrefix("198.18.0.7/24")))

	got := discover(t, l.Host, dgram.Filter{Interface: "the-storage-network"})
	kernel := dgram.Domain{
		Interface: "veth0", AltNames: []string{"the-storage-network"}, Path: dgram.PathKernel, Loopback: dgram.LoopbackSupported,
		Fabrics: []netip.Prefix{netip.MustParsePrefix("198.18.0.0/24"), netip.MustParsePrefix("2001:db8::/64")},
		Up:      true, MTU: 9000, Driver: "veth", Queues: 3,
	}
	xdp := kernel
	xdp.Path, xdp.Loopback = dgram.PathXDP, dgram.LoopbackNone
	if fastpath.KernelAtLeast(6, 3) {
		xdp.XDPFeatures = []string{"basic", "redirect", "rx-sg"}
	}
	if want := []dgram.Domain{xdp, kernel}; !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	nettest.Check(t, l.Down())
	if discover(t, l.Host, dgram.Filter{Interface: "veth0"})[0].Up {
		t.Error("a link that is down is listed as up")
	}
}

func TestDiscoverFilters(t *testing.T) {
	h := nettest.Routed(t, testenv.Options{}).RouterA.Host
	nettest.Check(t, h.Netlink().LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0"}}))
	for f, want := range map[dgram.Filter][]string{
		{}:                                  {"br0 kernel", "lo kernel", "veth0 kernel", "veth0 xdp", "veth1 kernel", "veth1 xdp"},
		{Loopback: dgram.LoopbackNone}:      {"veth0 xdp", "veth1 xdp"},
		{Loopback: dgram.LoopbackSupported}: {"br0 kernel", "veth0 kernel", "veth1 kernel"},
		{Loopback: dgram.LoopbackOnly}:      {"lo kernel"},
		{Fabric: netip.MustParsePrefix("2001:db8:1::9/128")}:                  {"veth1 kernel", "veth1 xdp"},
		{Fabric: netip.MustParsePrefix("198.18.0.0/15"), Path: dgram.PathXDP}: {"veth0 xdp", "veth1 xdp"},
		{Interface: "lo", Path: dgram.PathXDP}:                                nil,
	} {
		var got []string
		for _, d := range discover(t, h, f) {
			// Tunnel modules put a device of their own in every namespace.
			if slices.Contains([]string{"lo", "br0", "veth0", "veth1"}, d.Interface) {
				got = append(got, d.Interface+" "+d.Path.String())
			}
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("%+v: got %q, want %q", f, got, want)
		}
	}
	for f, want := range map[dgram.Filter]error{{Interface: "nope0"}: syscall.ENODEV, {Path: 9}: syscall.EINVAL, {Loopback: 9}: syscall.EINVAL} {
		if _, err := dgram.Discover(f); !errors.Is(err, want) {
			t.Errorf("%+v: got %v, want %v", f, err, want)
		}
	}
}

func TestLoopbackLevelsHold(t *testing.T) {
	l := nettest.Pair(t, testenv.Options{}).A
	own := nettest.Echo(t, l.Host, nettest.IPv4.Addr(l, 0))
	for _, d := range discover(t, l.Host, dgram.Filter{Interface: l.Name}) {
		var e *dgram.Endpoint
		err := l.Host.Do(func() (err error) {
			e, err = dgram.Config{Path: d.Path, Interface: d.Interface}.Dial(t.Context(), "udp", own.String())
			return err
		})
		if (err != nil) != (d.Loopback == dgram.LoopbackNone) {
			t.Fatalf("%v with loopback %v: dialing this host gave %v", d.Path, d.Loopback, err)
		}
		if err == nil {
			_, err = e.Write([]byte("me"))
			nettest.Read(t, e)
			nettest.Check(t, errors.Join(err, e.Close()))
		}
	}
}
