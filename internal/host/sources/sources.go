// Package sources says which source addresses the fast path may accept. One
// that the kernel would refuse or treat specially is left to the kernel, which
// then decides: a needless refusal costs speed, never a datagram.
package sources

import (
	"fmt"
	"maps"
	"net/netip"
)

var (
	all4 = netip.MustParsePrefix("0.0.0.0/0")
	all6 = netip.MustParsePrefix("::/0")
)

var martians = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("127.0.0.0/8"),
	netip.MustParsePrefix("224.0.0.0/4"),
	netip.MustParsePrefix("255.255.255.255/32"),
	netip.MustParsePrefix("::/128"),
	netip.MustParsePrefix("::1/128"),
	netip.MustParsePrefix("ff00::/8"),
	netip.MustParsePrefix("::ffff:0:0/96"),
}

// Verdicts say which sources of the datagrams on one interface may take the fast
// path. Nobody may change them.
type Verdicts struct {
	// Prefixes is in the form of bpf's SetSources.
	Prefixes map[netip.Prefix]bool
	// why4 and why6 are set where a whole family is left to the kernel.
	why4, why6 string
}

// None leaves every source to the kernel.
func None(why string) *Verdicts {
	return &Verdicts{map[netip.Prefix]bool{all4: false, all6: false}, why, why}
}

// Refuses says why datagrams from addr are left to the kernel, or returns "". An
// unspecified addr stands for the ordinary sources of its family.
func (v *Verdicts) Refuses(addr netip.Addr) string {
	why := v.why6
	if addr.Is4() {
		why = v.why4
	}
	if why != "" || addr.IsUnspecified() {
		return why
	}
	if longestMatch(v.Prefixes, addr.WithZone(""), addr.BitLen()) {
		return ""
	}
	return fmt.Sprintf("the kernel has to judge datagrams from %v, for rp_filter or an IPsec policy: see `ip route get %[1]v` and `ip xfrm policy`", addr)
}

// Without returns Prefixes, with nothing within refused allowed.
func (v *Verdicts) Without(refused []netip.Prefix) map[netip.Prefix]bool {
	if len(refused) == 0 {
		return v.Prefixes
	}
	return without(v.Prefixes, refused)
}

// longestMatch returns the verdict of addr's longest prefix of at most that many bits.
func longestMatch(verdicts map[netip.Prefix]bool, addr netip.Addr, bits int) bool {
	for ; bits >= 0; bits-- {
		if allowed, found := verdicts[netip.PrefixFrom(addr, bits).Masked()]; found {
			return allowed
		}
	}
	return true
}

// without returns a copy of verdicts in which nothing within refused is allowed.
func without(verdicts map[netip.Prefix]bool, refused []netip.Prefix) map[netip.Prefix]bool {
	refusals := make(map[netip.Prefix]bool, len(refused))
	for _, p := range refused {
		refusals[p] = false
	}
	result := maps.Clone(refusals)
	for p, allowed := range verdicts {
		if longestMatch(refusals, p.Addr(), p.Bits()) {
			result[p] = allowed
		}
	}
	return result
}
