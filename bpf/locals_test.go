package bpf

import (
	"net/netip"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

func TestWildcardStandsForTheLocals(t *testing.T) {
	for local, peer := range bothFamilies {
		for _, vlan := range []uint16{0, 7} {
			p, unspecified := loaded(t), netip.IPv6Unspecified()
			if local.Addr().Is4() {
				unspecified = netip.IPv4Unspecified()
			}
			wildcard := netip.AddrPortFrom(unspecified, local.Port())
			nettest.Check(t, p.SetLocals(vlan, only(local.Addr())))
			nettest.Check(t, p.Steer(rule(wildcard, vlan)))
			expect(t, p, "own address", frame(peer, local, vlan, 10), true)
			expect(t, p, "own address, without the tag", frame(peer, local, 0, 10), true)
			expect(t, p, "other port", frame(peer, netip.AddrPortFrom(local.Addr(), 1), vlan, 10), false)
			expect(t, p, "other address", frame(peer, netip.AddrPortFrom(local.Addr().Prev(), local.Port()), vlan, 10), false)
			expect(t, p, "the wildcard itself", frame(peer, wildcard, vlan, 10), false)
			nettest.Check(t, p.SetLocals(vlan, nil))
			expect(t, p, "former address", frame(peer, local, vlan, 10), false)
		}
	}
}

func TestWildcardLeavesLinkLocalWithoutItsTag(t *testing.T) {
	p, local, peer := loaded(t), netip.MustParseAddrPort("[fe80::1]:9"), netip.MustParseAddrPort("[fe80::2]:9")
	nettest.Check(t, p.SetLocals(7, only(local.Addr())))
	nettest.Check(t, p.Steer(rule(netip.MustParseAddrPort("[::]:9"), 7)))
	expect(t, p, "tagged", frame(peer, local, 7, 10), true)
	expect(t, p, "untagged", frame(peer, local, 0, 10), false)
}

func only(a netip.Addr) map[netip.Prefix]bool {
	return map[netip.Prefix]bool{netip.PrefixFrom(a, a.BitLen()): true}
}

func TestTheLongestLocalPrefixDecides(t *testing.T) {
	p := loaded(t)
	nettest.Check(t, p.SetLocals(0, verdicts(map[string]bool{"2001:db8:5::/64": true, "2001:db8:5::/112": false, "2001:db8:5::7/128": true})))
	nettest.Check(t, p.Steer(rule(netip.MustParseAddrPort("[::]:9"), 0)))
	for to, want := range map[string]bool{"[2001:db8:5::1:0]:9": true, "[2001:db8:5::8]:9": false, "[2001:db8:5::7]:9": true, "[2001:db8:6::1]:9": false} {
		expect(t, p, to, frame(peer6, netip.MustParseAddrPort(to), 0, 10), want)
	}
}
