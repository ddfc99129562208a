package host_test

import (
	"testing"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// snapshotAfter runs a script in the host, and returns what h then has.
func snapshotAfter(t *testing.T, in *testenv.Host, h *host.Host, script string) *host.Snapshot {
	t.Helper()
	nettest.Shell(t, in, script)
	h.Sync()
	s, err := h.Snapshot()
	nettest.Check(t, err)
	return s
}

func TestRules(t *testing.T) {
	type summary struct{ byMarkOrTOS, default4, divert4, divert6 bool }
	const moveLocal = "ip rule add pref 100 table local; ip rule del pref 0; "
	for script, want := range map[string]summary{
		"true":                            {default4: true},
		"ip rule add tos 0x10 table 7":    {byMarkOrTOS: true},
		"ip -6 rule add fwmark 1 table 7": {byMarkOrTOS: true, default4: true},
		"ip -6 rule del pref 0; ip -6 rule del pref 32766":     {default4: true, divert6: true},
		moveLocal + "ip rule add pref 50 table 7":              {divert4: true},
		moveLocal + "ip rule add pref 50 iif lo table 7":       {},
		moveLocal + "ip rule add pref 50 fwmark 1 table 7":     {byMarkOrTOS: true},
		moveLocal + "ip rule add pref 50 not fwmark 1 table 7": {byMarkOrTOS: true, divert4: true},
	} {
		t.Run(script, func(t *testing.T) {
			in := nettest.Host(t)
			r := snapshotAfter(t, in, open(t, in), script).Rules()
			if got := (summary{r.ByMarkOrTOS, r.Default4, r.DivertLocal4, r.DivertLocal6}); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

func TestSnapshotReadsOnlyWhatChanged(t *testing.T) {
	const lo = 1
	in := nettest.Host(t)
	h := open(t, in)
	first := snapshotAfter(t, in, h, "echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter")
	second := snapshotAfter(t, in, h, "echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter")
	if first.RPFilter(lo) != host.RPFilterOff || second.RPFilter(lo) != host.RPFilterStrict {
		t.Errorf("rp_filter went from %d to %d", first.RPFilter(lo), second.RPFilter(lo))
	}
	if second.Rules() != first.Rules() {
		t.Error("rp_filter had the rules read again")
	}
	third := snapshotAfter(t, in, h, "ip rule add dport 53-60 table 7")
	if got := third.Rules().Ports.Alike(55); got != (host.PortRange{First: 53, Last: 60}) || h.Rules() != third.Rules() {
		t.Errorf("the ports like 55 are %v; Host.Rules is the snapshot's: %v", got, h.Rules() == third.Rules())
	}
}
