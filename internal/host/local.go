package host

import (
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// localRoute is a route of the table "local", or one of the type "local" in "main".
type localRoute struct {
	routeHeader
	prefix netip.Prefix
	link   int // 0 if it names none
	// listed says that the kernel gave it for the table "local", whatever it calls that.
	listed bool
}

// parseLocalRoute reports false for every other route.
func parseLocalRoute(body []byte) (localRoute, bool) {
	prefix := destination(body)
	if !prefix.IsValid() {
		return localRoute{}, false
	}
	r := localRoute{routeHeader: parseRouteHeader(body), prefix: prefix}
	if link := attribute(body[unix.SizeofRtMsg:], unix.RTA_OIF); link != nil {
		r.link = int(native.Uint32(link))
	}
	return r, r.table == unix.RT_TABLE_LOCAL || r.table == unix.RT_TABLE_MAIN && r.kind == unix.RTN_LOCAL
}

// decidesAddress reports whether r may be for a single address in the table "local". Only
// such a route is sure to decide, as no longer prefix can overrule it.
func (r localRoute) decidesAddress() bool {
	// Built without IPv6 policy routing, the kernel has one table, and calls it "main".
	return r.prefix.IsSingleIP() && (r.table == unix.RT_TABLE_LOCAL || r.family == unix.AF_INET6)
}

// readLocalRoutes has the kernel do the filtering, as a router can have a million routes.
func (h *Host) readLocalRoutes() ([]localRoute, error) {
	var routes []localRoute
	for _, filter := range []routeHeader{
		{family: unix.AF_INET, table: unix.RT_TABLE_LOCAL},
		{family: unix.AF_INET6, table: unix.RT_TABLE_LOCAL},
		{family: unix.AF_INET, table: unix.RT_TABLE_MAIN, kind: unix.RTN_LOCAL},
		{family: unix.AF_INET6, table: unix.RT_TABLE_MAIN, kind: unix.RTN_LOCAL},
	} {
		messages, err := h.dump(unix.RTM_GETROUTE, filter.bytes())
		// ENOENT is a table that has never had a route.
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EOPNOTSUPP) {
			return nil, err
		}
		for _, m := range messages {
			if r, ok := parseLocalRoute(m); ok {
				r.listed = filter.table == unix.RT_TABLE_LOCAL
				routes = append(routes, r)
			}
		}
	}
	return routes, nil
}

// deliveredAddresses returns the addresses that routes deliver to this host, each with
// the interfaces of its routes. An address that also has a route of another type is
// left out, whichever is first.
func deliveredAddresses(routes []localRoute) map[netip.Addr][]int {
	delivered := map[netip.Addr][]int{}
	var contested []netip.Addr
	for _, r := range routes {
		addr := r.prefix.Addr()
		switch {
		case !r.listed || !r.decidesAddress() || r.kind == unix.RTN_ANYCAST: // which delivers too
		case r.kind != unix.RTN_LOCAL:
			contested = append(contested, addr)
		case r.sourceBits == 0 && r.tos == 0 && r.link != 0:
			delivered[addr] = append(delivered[addr], r.link)
		}
	}
	for _, addr := range contested {
		delete(delivered, addr)
	}
	return delivered
}

func deliveredPrefixes(routes []localRoute) (prefixes []netip.Prefix) {
	var selective []netip.Prefix
	for _, r := range routes {
		switch {
		case r.sourceBits != 0 || r.tos != 0:
			selective = append(selective, r.prefix)
		case r.listed && r.kind == unix.RTN_LOCAL:
			prefixes = append(prefixes, r.prefix)
		}
	}
	return slices.DeleteFunc(prefixes, func(p netip.Prefix) bool { return slices.ContainsFunc(selective, p.Overlaps) })
}
