package fastpath

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host"
)

// maxPrefixed bounds the local prefixes and the routes within them, as each takes a route
// lookup after a change. With more, the kernel serves them all.
const maxPrefixed = 1 << 14

// prefixed are the addresses that the host has by a route alone, as after
// `ip route add local 198.18.53.0/24 dev lo`.
type prefixed struct {
	prefixes []netip.Prefix
	verdicts map[netip.Prefix]bool // as bpf.Program.SetLocals takes them; nil after a failure
	version  uint64                // of the host, before the lookups
}

// follow reports whether the verdicts may have changed. s is no older than version.
func (p *prefixed) follow(h *host.Host, s *host.Snapshot, version uint64) (bool, error) {
	// Addresses.Reaches speaks for those of an interface.
	prefixes := slices.DeleteFunc(s.LocalPrefixes(), func(p netip.Prefix) bool {
		return p.Addr().IsLoopback() || p.IsSingleIP() && s.Addresses().Links[p.Addr()] != nil
	})
	since := p.version
	p.version = version
	if p.verdicts != nil && slices.Equal(prefixes, p.prefixes) && !rerouted(h, since, prefixes) {
		return false, nil
	}
	p.prefixes, p.verdicts = prefixes, nil
	parts, err := h.Subdivisions(s, prefixes)
	if err != nil {
		return true, err
	}
	for _, prefix := range prefixes {
		parts[prefix] = true
	}
	if len(parts) > maxPrefixed {
		clear(parts)
	}
	for part := range parts {
		addr, ok := ownAddress(part, parts)
		parts[part] = ok && addr.IsGlobalUnicast() && routedHere(h, addr)
	}
	p.verdicts = parts
	return true, nil
}

// ownAddress returns an address of p that no longer one of the parts has.
func ownAddress(p netip.Prefix, parts map[netip.Prefix]bool) (netip.Addr, bool) {
	if p.IsSingleIP() {
		return p.Addr(), true
	}
	upper := p.Addr().AsSlice()
	upper[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	second, _ := netip.AddrFromSlice(upper)
	for _, addr := range []netip.Addr{second, p.Addr()} {
		half := netip.PrefixFrom(addr, p.Bits()+1)
		if _, taken := parts[half]; taken {
			continue
		}
		if addr, ok := ownAddress(half, parts); ok {
			return addr, true
		}
	}
	return netip.Addr{}, false
}

// rerouted reports whether a route within the prefixes may have changed since a version.
func rerouted(h *host.Host, since uint64, prefixes []netip.Prefix) bool {
	if len(prefixes) == 0 {
		return false
	}
	changed, known := h.ReroutedSince(since)
	return !known || slices.ContainsFunc(changed, func(c netip.Prefix) bool { return slices.ContainsFunc(prefixes, c.Overlaps) })
}

// routedHere asks the kernel, which knows which of its tables and rules decides.
func routedHere(h *host.Host, addr netip.Addr) bool {
	route, err := h.Route(host.Flow{Dst: netip.AddrPortFrom(addr, 0)})
	return err == nil && route.Kind == unix.RTN_LOCAL
}
