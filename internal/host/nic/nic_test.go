package nic

import (
	"slices"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A bridge is its port's master as an hv_netvsc is its virtual function's.
func TestLowerFindsTheInterfaceBelow(t *testing.T) {
	l := nettest.Pair(t, testenv.Options{}).A
	upper := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "upper"}}
	nettest.Check(t, l.Host.Netlink().LinkAdd(upper))
	lower := func() string {
		return nettest.In(t, l.Host, func() (string, error) { return Lower(upper.Index), nil })
	}
	if got := lower(); got != "" {
		t.Errorf("found %q below a lone interface", got)
	}
	nettest.Check(t, l.Host.Netlink().LinkSetMasterByIndex(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: l.Index}}, upper.Index))
	if got := lower(); got != l.Name {
		t.Errorf("found %q, want %q", got, l.Name)
	}
}

func TestInspectReadsTheDriverAndItsQueues(t *testing.T) {
	l := nettest.Pair(t, testenv.Options{Queues: 4}).A
	nettest.Shell(t, l.Host, "ethtool -L "+l.Name+" rx 3 tx 2")
	got := nettest.In(t, l.Host, func() (Driver, error) { return Inspect(l.Name), nil })
	if want := (Driver{Name: "veth", RX: 3, TX: 2, MaxRX: 4, MaxTX: 4}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestActiveOffloadsFollowEthtool(t *testing.T) {
	l := nettest.Pair(t, testenv.Options{}).A
	for _, state := range []string{"on", "off"} {
		nettest.Shell(t, l.Host, "ethtool -K "+l.Name+" gro "+state)
		got := nettest.In(t, l.Host, func() ([]string, error) { return activeOffloads(l.Index), nil })
		if slices.Contains(got, "rx-gro") != (state == "on") {
			t.Errorf("with GRO %s: %v", state, got)
		}
	}
}
