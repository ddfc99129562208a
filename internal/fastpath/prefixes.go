package fastpath

import (
	"cmp"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host"
)

// The local prefixes on the rings have at most 1<<prefixedBits addresses together. The
// program holds them one by one, and each takes a route lookup after a change.
const prefixedBits = 12

// prefixed are the addresses that the host has by a route alone, as after
// `ip route add local 198.18.53.0/24 dev lo`.
type prefixed struct {
	prefixes []netip.Prefix
	addrs    map[netip.Addr]bool
	version  uint64 // of the host, before the lookups
}

// follow reports whether the addresses may have changed. s is no older than version.
func (p *prefixed) follow(h *host.Host, s *host.Snapshot, version uint64) bool {
	prefixes, since := listable(s), p.version
	p.version = version
	if slices.Equal(prefixes, p.prefixes) && !rerouted(h, since, prefixes) {
		return false
	}
	p.prefixes, p.addrs = prefixes, map[netip.Addr]bool{}
	for _, prefix := range prefixes {
		for addr := prefix.Addr(); prefix.Contains(addr); addr = addr.Next() {
			// Addresses.Reaches speaks for those of an interface.
			if addr.IsGlobalUnicast() && s.Addresses().Links[addr] == nil && routedHere(h, addr) {
				p.addrs[addr] = true
			}
		}
	}
	return true
}

// listable returns the local prefixes that fit, the smallest first.
func listable(s *host.Snapshot) (prefixes []netip.Prefix) {
	hostBits := func(p netip.Prefix) int { return p.Addr().BitLen() - p.Bits() }
	all := slices.DeleteFunc(s.LocalPrefixes(), func(p netip.Prefix) bool {
		return hostBits(p) > prefixedBits || p.IsSingleIP() && s.Addresses().Links[p.Addr()] != nil
	})
	slices.SortFunc(all, func(a, b netip.Prefix) int {
		return cmp.Or(hostBits(a)-hostBits(b), a.Addr().Compare(b.Addr()))
	})
	room := 1 << prefixedBits
	for _, prefix := range slices.Compact(all) {
		room -= 1 << hostBits(prefix)
		if room < 0 {
			break
		}
		prefixes = append(prefixes, prefix)
	}
	return prefixes
}

// rerouted reports whether a route within the prefixes may have changed since a version.
func rerouted(h *host.Host, since uint64, prefixes []netip.Prefix) bool {
	if len(prefixes) == 0 {
		return false
	}
	changed, known := h.ReroutedSince(since)
	return !known || slices.ContainsFunc(changed, func(c netip.Prefix) bool { return slices.ContainsFunc(prefixes, c.Overlaps) })
}

// routedHere asks the kernel, as a longer route can take an address out of its prefix.
func routedHere(h *host.Host, addr netip.Addr) bool {
	route, err := h.Route(host.Flow{Dst: netip.AddrPortFrom(addr, 0)})
	return err == nil && route.Kind == unix.RTN_LOCAL
}
