package sources

import (
	"bytes"
	"cmp"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// eachRoute calls fn for a table's routes of one type, or with RTN_UNSPEC of all.
// The kernel does the filtering, as a router can have a million routes.
func eachRoute(family, table, kind int, fn func(netip.Prefix, netlink.Route)) error {
	h, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer h.Close()
	if err := h.SetStrictCheck(true); err != nil {
		return err
	}
	err = h.RouteListFilteredIter(family, &netlink.Route{Table: table, Type: kind}, netlink.RT_FILTER_TABLE, func(r netlink.Route) bool {
		if kind == unix.RTN_UNSPEC || r.Type == kind {
			fn(toPrefix(r.Dst, family), r)
		}
		return true
	})
	if errors.Is(err, unix.ENOENT) { // the table has never had a route
		return nil
	}
	return err
}

// ownAddresses lists the host's local, broadcast and anycast addresses.
func ownAddresses() (own []netip.Prefix, err error) {
	add := func(dst netip.Prefix, _ netlink.Route) { own = append(own, dst) }
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		if err := cmp.Or(
			eachRoute(family, unix.RT_TABLE_LOCAL, unix.RTN_UNSPEC, add),
			eachRoute(family, unix.RT_TABLE_MAIN, unix.RTN_LOCAL, add),
		); err != nil {
			return nil, err
		}
	}
	return own, nil
}

// reversePath returns the verdicts of rp_filter, which only IPv4 has. plain is
// false where routing rules make them too hard to tell, and all are refusals.
func reversePath(ifindex int) (verdicts map[netip.Prefix]bool, plain bool, err error) {
	link, err := netlink.LinkByIndex(ifindex)
	if err != nil {
		return nil, false, err
	}
	mode := max(rpFilter("all"), rpFilter(link.Attrs().Name))
	if mode == 0 {
		return map[netip.Prefix]bool{}, true, nil
	}
	verdicts = map[netip.Prefix]bool{everything(netlink.FAMILY_V4): false}
	if plain, err := plainRules(); err != nil || !plain {
		return verdicts, false, err
	}
	addrs, err := netlink.AddrList(link, netlink.FAMILY_V4)
	if err != nil {
		return nil, false, err
	}
	strict := mode == 1 || len(addrs) == 0 // the kernel is never loose without an address

	// The route with the least metric decides. Ties, and routes for one TOS,
	// must all agree.
	metric := map[netip.Prefix]int{}
	var vetoed []netip.Prefix
	err = eachRoute(netlink.FAMILY_V4, unix.RT_TABLE_MAIN, unix.RTN_UNSPEC, func(dst netip.Prefix, r netlink.Route) {
		ok := r.Type == unix.RTN_UNICAST && r.Flags&unix.RTNH_F_DEAD == 0 && (!strict || leavesBy(r, ifindex))
		switch best, seen := metric[dst]; {
		case r.Tos != 0:
			if !ok {
				vetoed = append(vetoed, dst)
			}
		case !seen || r.Priority < best:
			metric[dst], verdicts[dst] = r.Priority, ok
		case r.Priority == best:
			verdicts[dst] = verdicts[dst] && ok
		}
	})
	for _, dst := range vetoed {
		verdicts[dst] = false
	}
	return verdicts, true, err
}

func leavesBy(r netlink.Route, ifindex int) bool {
	return r.LinkIndex == ifindex ||
		slices.ContainsFunc(r.MultiPath, func(hop *netlink.NexthopInfo) bool { return hop.LinkIndex == ifindex })
}

// rpFilter reads a setting, and takes one that it cannot read for strict.
func rpFilter(name string) int {
	text, err := os.ReadFile("/proc/sys/net/ipv4/conf/" + name + "/rp_filter")
	if err != nil {
		return 1
	}
	mode, err := strconv.Atoi(string(bytes.TrimSpace(text)))
	if err != nil {
		return 1
	}
	return mode
}

// plainRules reports whether the routing rules are the kernel's own three. It
// reads the messages itself to see selectors and actions that netlink.Rule omits.
func plainRules() (bool, error) {
	req := nl.NewNetlinkRequest(unix.RTM_GETRULE, unix.NLM_F_DUMP)
	req.AddData(&nl.RtMsg{RtMsg: unix.RtMsg{Family: unix.AF_INET}})
	msgs, err := req.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWRULE)
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT) { // built without policy routing
		return true, nil
	}
	if err != nil {
		return false, err
	}
	var tables []uint8
	for _, m := range msgs {
		rule := nl.DeserializeRtMsg(m)
		attrs, err := nl.ParseRouteAttrAsMap(m[rule.Len():])
		if err != nil || rule.Type != unix.FR_ACT_TO_TBL || !takesAll(rule, attrs) {
			return false, err
		}
		tables = append(tables, rule.Table)
	}
	return slices.Equal(tables, []uint8{unix.RT_TABLE_LOCAL, unix.RT_TABLE_MAIN, unix.RT_TABLE_DEFAULT}), nil
}
