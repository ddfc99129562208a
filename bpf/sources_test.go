package bpf

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

func verdicts(m map[string]bool) map[netip.Prefix]bool {
	set := map[netip.Prefix]bool{}
	for s, v := range m {
		set[netip.MustParsePrefix(s)] = v
	}
	return set
}

func from(source string, vlan uint16) []byte {
	peer := netip.AddrPortFrom(netip.MustParseAddr(source), 1)
	if peer.Addr().Is4() {
		return frame(peer, local4, vlan, 1)
	}
	return frame(peer, local6, vlan, 1)
}

func TestLongestPrefixDecides(t *testing.T) {
	p := loaded(t, rule(local4, 0), rule(local6, 0), rule(local4, 7))
	nettest.Check(t, p.SetSources(0, verdicts(map[string]bool{
		"0.0.0.0/0": false, "198.18.0.0/15": true, "198.18.0.1/32": false, "2001:db8:1::/49": false,
	})))
	for source, want := range map[string]bool{
		"127.0.0.1": false, "198.19.0.1": true, "198.18.0.1": false, "198.18.0.0": true,
		"2001:db8:1:7fff::1": false, "2001:db8:1:8000::1": true,
	} {
		expect(t, p, source, from(source, 0), want)
	}
	expect(t, p, "another VLAN", from("198.18.0.1", 7), true)
	nettest.Check(t, p.SetSources(0, nil))
	expect(t, p, "emptied", from("198.18.0.1", 0), true)
}

func TestRefusedSourceHasNoWindow(t *testing.T) {
	p := loaded(t, rule(local4, 0))
	sets := []map[netip.Prefix]bool{
		verdicts(map[string]bool{"198.18.0.0/16": false, "198.18.0.0/15": true}),
		verdicts(map[string]bool{"198.18.0.0/16": true, "198.18.0.0/24": true, "198.18.0.9/32": false}),
		verdicts(map[string]bool{"0.0.0.0/0": false}),
	}
	nettest.Check(t, p.SetSources(0, sets[2]))
	var done atomic.Bool
	var prober sync.WaitGroup
	prober.Go(func() {
		for f := from("198.18.0.9", 0); !done.Load() && !t.Failed(); {
			expect(t, p, "refused by every set", f, false)
		}
	})
	defer prober.Wait()
	defer done.Store(true)
	for i := range 20000 {
		nettest.Check(t, p.SetSources(0, sets[i%len(sets)]))
	}
}

func TestSetThatDoesNotFitPassesEverything(t *testing.T) {
	p := loaded(t, rule(local4, 0), rule(local6, 0))
	set := map[netip.Prefix]bool{}
	addr := netip.MustParseAddr("198.19.0.0")
	for range MaxSources {
		set[netip.PrefixFrom(addr, 32)] = false
		addr = addr.Next()
	}
	nettest.Check(t, p.SetSources(0, set))
	expect(t, p, "full set, listed", from("198.19.255.255", 0), false)
	expect(t, p, "full set, not listed", from("198.18.0.2", 0), true)

	set[netip.MustParsePrefix("198.18.0.3/32")] = false
	nettest.Check(t, p.SetSources(0, set))
	expect(t, p, "overfull, IPv4", from("198.18.0.2", 0), false)
	expect(t, p, "overfull, IPv6", from("2001:db8::2", 0), false)

	nettest.Check(t, p.SetSources(0, nil))
	expect(t, p, "fits again", from("198.18.0.2", 0), true)
}
