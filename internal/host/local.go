package host

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"
)

// localRoutes returns the addresses that the table "local" delivers to this host,
// each with the interfaces of its routes. It waits for the kernel.
//
// Only a route for a single address counts, as no longer prefix can overrule it.
// An address that also has a route of another type is left out, whichever is first.
func (h *Host) localRoutes() (map[netip.Addr][]int, error) {
	routed, contested := map[netip.Addr][]int{}, map[netip.Addr]bool{}
	note := func(route []byte) {
		addr := localTableAddress(route)
		sourceBits, tos, kind := route[2], route[3], route[7]
		switch link := attribute(route[unix.SizeofRtMsg:], unix.RTA_OIF); {
		case !addr.IsValid() || kind == unix.RTN_ANYCAST: // which delivers too
		case kind != unix.RTN_LOCAL:
			contested[addr] = true
		case sourceBits == 0 && tos == 0 && link != nil:
			routed[addr] = append(routed[addr], int(native.Uint32(link)))
		}
	}
	q := h.reader.queries
	q.Lock()
	defer q.Unlock()
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		head := q.begin(unix.RTM_GETROUTE, unix.NLM_F_DUMP, unix.SizeofRtMsg)
		head[0], head[4] = family, unix.RT_TABLE_LOCAL
		// ENOENT is a table that has never had a route.
		if err := q.list(note); err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EOPNOTSUPP) {
			return nil, err
		}
	}
	for addr := range contested {
		delete(routed, addr)
	}
	return routed, nil
}

// localTableAddress returns the destination of a route for one address in the table
// "local". It is invalid for any other route.
func localTableAddress(route []byte) netip.Addr {
	p := destination(route)
	if !p.IsSingleIP() {
		return netip.Addr{}
	}
	// Built without IPv6 policy routing, the kernel has one table, and calls it "main".
	if table := route[4]; table == unix.RT_TABLE_LOCAL || table == unix.RT_TABLE_MAIN && p.Addr().Is6() && route[7] == unix.RTN_LOCAL {
		return p.Addr()
	}
	return netip.Addr{}
}
