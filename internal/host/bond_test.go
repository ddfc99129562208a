package host

import (
	"slices"
	"testing"
)

func names(links []*Link) (list []string) {
	for _, l := range links {
		list = append(list, l.Name)
	}
	return list
}

func TestSenders(t *testing.T) {
	var (
		first   = &Link{Name: "first", Carrier: true, Member: Membership{Active: true, Healthy: true, Aggregator: 1}}
		second  = &Link{Name: "second", Carrier: true, Member: first.Member}
		cutOff  = &Link{Name: "cut off", Member: first.Member}
		standby = &Link{Name: "standby", Carrier: true, Member: Membership{Healthy: true, Aggregator: 1}}
		probed  = &Link{Name: "probed", Carrier: true, Member: Membership{Active: true, Aggregator: 1}}
		apart   = &Link{Name: "apart", Carrier: true, Member: Membership{Active: true, Healthy: true, Aggregator: 2}}
	)
	const encap34, roundRobin = 4, 0
	for name, c := range map[string]struct {
		bond          Bond
		members, want []*Link
	}{
		"one is active":          {Bond{ActiveBackup, encap34}, []*Link{standby, first}, []*Link{first}},
		"before the monitor":     {Bond{Mode: ActiveBackup}, []*Link{cutOff, standby}, []*Link{cutOff}},
		"amid a failover":        {Bond{Mode: ActiveBackup}, []*Link{first, second}, nil},
		"the ARP monitor probes": {Bond{Mode: ActiveBackup}, []*Link{probed, standby}, nil},
		"an aggregate":           {Bond{LACP, Layer34}, []*Link{first, cutOff, standby, probed, second}, []*Link{first, second}},
		"two aggregates":         {Bond{LACP, Layer2}, []*Link{first, apart}, nil},
		"a secret hash":          {Bond{LACP, encap34}, []*Link{first, second}, nil},
		"no members":             {Bond{Mode: LACP}, nil, nil},
		"another mode":           {Bond{Mode: roundRobin}, []*Link{first}, nil},
	} {
		if got := senders(c.bond, c.members); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, names(got), names(c.want))
		}
	}
}

func TestOrderOfMembers(t *testing.T) {
	const status = "Currently Active Slave: eth1\n\nSlave Interface: eth10\nMII Status: up\n\nSlave Interface: eth2\n\nSlave Interface: eth1\n"
	if got := names(inOrderOf(status, []*Link{{Name: "eth1"}, {Name: "eth10"}})); !slices.Equal(got, []string{"eth10", "eth1"}) {
		t.Errorf("got %q", got)
	}
	if got := inOrderOf(status, []*Link{{Name: "eth1"}, {Name: "eth3"}}); got != nil {
		t.Errorf("with one that has left, got %q", names(got))
	}
}
