//go:build linux

package ruleset

import (
	"net/netip"
	"slices"
)

// Routes is what a `fib` expression looks up where the routing rules are the kernel's own.
type Routes struct {
	// Main has the link of each prefix in that table, or 0 where that is not one for certain.
	Main map[netip.Prefix]int
	// Ahead has the prefixes of routes that may come before those, such as the table local's.
	Ahead []netip.Prefix
}

// strays returns prefixes outside which every address of wildcard's family is routed through link.
func (r *Routes) strays(link int, wildcard netip.Addr) (list []netip.Prefix) {
	all := netip.PrefixFrom(wildcard, 0)
	var routes []netip.Prefix
	for p := range r.Main {
		if all.Overlaps(p) {
			routes = append(routes, p)
		}
	}
	// divide takes the routes within p, and whether the next wider one leads through link.
	var divide func(p netip.Prefix, within []netip.Prefix, back bool)
	divide = func(p netip.Prefix, within []netip.Prefix, back bool) {
		if len(within) > 0 && within[0] == p {
			within, back = within[1:], r.Main[p] == link
		}
		if !slices.ContainsFunc(within, func(route netip.Prefix) bool { return (r.Main[route] == link) != back }) {
			if !back {
				list = append(list, p)
			}
			return
		}
		low, high := netip.PrefixFrom(p.Addr(), p.Bits()+1), netip.PrefixFrom(lastOf(p), p.Bits()+1).Masked()
		middle, _ := slices.BinarySearchFunc(within, high, netip.Prefix.Compare)
		divide(low, within[:middle], back)
		divide(high, within[middle:], back)
	}
	slices.SortFunc(routes, netip.Prefix.Compare)
	divide(all, routes, false)
	for _, p := range r.Ahead {
		if all.Overlaps(p) {
			list = append(list, p)
		}
	}
	return list
}
