package host

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Subdivisions returns the longer prefixes within outer whose addresses may be routed
// otherwise: those of routes and rules, and those that the kernel treats apart. It lists
// the table "main", which the kernel may keep as one with "local".
func (h *Host) Subdivisions(s *Snapshot, outer []netip.Prefix) (map[netip.Prefix]bool, error) {
	found := map[netip.Prefix]bool{}
	outer = slices.DeleteFunc(slices.Clone(outer), netip.Prefix.IsSingleIP)
	add := func(p netip.Prefix) {
		if slices.ContainsFunc(outer, func(o netip.Prefix) bool { return o.Bits() < p.Bits() && o.Contains(p.Addr()) }) {
			found[p] = true
		}
	}
	for _, p := range slices.Concat(builtIn, []string{"169.254.0.0/16"}) {
		add(netip.MustParsePrefix(p))
	}
	for _, r := range s.local.value {
		add(r.prefix)
	}
	for _, p := range s.Rules().destinations {
		add(p)
	}
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		if !slices.ContainsFunc(outer, func(p netip.Prefix) bool { return p.Addr().Is4() == (family == unix.AF_INET) }) {
			continue
		}
		filter := routeHeader{family: family, table: unix.RT_TABLE_MAIN}
		err := h.dumpRequest(unix.RTM_GETROUTE, filter.bytes()).ExecuteIter(unix.NETLINK_ROUTE, 0, func(route []byte) bool {
			add(destination(route))
			return true
		})
		// ENOENT is a table that has never had a route. What interrupts a listing has an event.
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return nil, err
		}
	}
	return found, nil
}
