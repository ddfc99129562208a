package sources_test

import (
	"net/netip"
	"testing"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/sources"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// Every attach is a link event, and the other interfaces' programs must be spared it.
func TestVerdictsAreMadeAnewOnlyIfTheyChange(t *testing.T) {
	l := nettest.Pair(t, testenv.Options{}).A
	// An IPv6 address could get its local route at any time.
	nettest.Check(t, l.Host.Sysctl("ipv6/conf/veth0/disable_ipv6", "1"))
	nettest.Shell(t, l.Host, "for i in all veth0; do echo 0 >/proc/sys/net/ipv4/conf/$i/rp_filter; done")
	h := nettest.In(t, l.Host, func() (*host.Host, error) { return host.Open(t.Context()) })
	defer h.Close()
	judge := sources.NewJudge(h, l.Index)
	after := func(script string) *sources.Verdicts {
		nettest.Shell(t, l.Host, script)
		h.Sync()
		version := h.Version.Load()
		snapshot, err := h.Snapshot()
		nettest.Check(t, err)
		v, err := judge.Verdicts(snapshot, version)
		nettest.Check(t, err)
		return v
	}
	if first := after("true"); after("ip link set veth0 mtu 1400") != first {
		t.Error("a link event made them anew")
	}
	second := after("ip address add 198.19.0.1/32 dev lo")
	if allowed, listed := second.Prefixes[netip.MustParsePrefix("198.19.0.1/32")]; allowed || !listed {
		t.Errorf("a new address is not refused: %v", second.Prefixes)
	}
	if after("echo 1 >/proc/sys/net/ipv4/conf/veth0/rp_filter") == second {
		t.Error("rp_filter changed nothing")
	}
}
