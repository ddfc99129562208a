package sources

import (
	"errors"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host"
)

// Where the main table is large and keeps changing, a rest after each listing holds
// the work to a fifth of a core. A table that would earn less than minRest gets none.
const (
	restFactor = 4
	minRest    = 20 * time.Millisecond
	maxRest    = 5 * time.Second
)

// mainTable is what the main IPv4 routing table means for rp_filter on one interface.
type mainTable struct {
	verdicts map[netip.Prefix]bool
	version  uint64 // the host's, before the listing
	listedAt time.Time
	rest     time.Duration
}

// listMainTable reads the table of the calling thread's namespace.
func listMainTable(link int, strict bool, version uint64) (*mainTable, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	start := threadTime()
	verdicts, err := host.Whole(func() (map[netip.Prefix]bool, error) { return routeVerdicts(link, strict) })
	if err != nil {
		return nil, err
	}
	// A router's many routes mostly repeat the verdict of its default route.
	for p, allowed := range verdicts {
		if longestMatch(verdicts, p.Addr(), p.Bits()-1) == allowed {
			delete(verdicts, p)
		}
	}
	t := &mainTable{verdicts: verdicts, version: version, listedAt: time.Now()}
	if rest := restFactor * (threadTime() - start); rest >= minRest {
		t.rest = min(rest, maxRest)
	}
	return t, nil
}

// threadTime is the calling thread's CPU time. It leaves out waiting, for a lock or
// for a core.
func threadTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t)
	return time.Duration(t.Nano())
}

// routeVerdicts lets the route with the least metric decide for its prefix. Ties, and
// routes for one TOS, must all agree.
func routeVerdicts(link int, strict bool) (map[netip.Prefix]bool, error) {
	verdicts := map[netip.Prefix]bool{all4: false}
	metric := map[netip.Prefix]int{}
	var vetoed []netip.Prefix
	err := eachMainRoute(func(r netlink.Route) {
		dst := destination(r)
		ok := r.Type == unix.RTN_UNICAST && r.Flags&unix.RTNH_F_DEAD == 0 && (!strict || leavesBy(r, link))
		best, seen := metric[dst]
		switch {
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
	return verdicts, err
}

// eachMainRoute has a socket of its own, so that a million routes do not hold up the
// host's other listings.
func eachMainRoute(fn func(netlink.Route)) error {
	h, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer h.Close()
	if err := h.SetStrictCheck(true); err != nil {
		return err
	}
	err = h.RouteListFilteredIter(netlink.FAMILY_V4, &netlink.Route{Table: unix.RT_TABLE_MAIN}, netlink.RT_FILTER_TABLE, func(r netlink.Route) bool {
		fn(r)
		return true
	})
	if errors.Is(err, unix.ENOENT) { // the table has never had a route
		return nil
	}
	return err
}

func destination(r netlink.Route) netip.Prefix {
	if r.Dst == nil {
		return all4
	}
	addr, _ := netip.AddrFromSlice(r.Dst.IP)
	bits, _ := r.Dst.Mask.Size()
	if p := netip.PrefixFrom(addr.Unmap(), bits); p.IsValid() {
		return p.Masked()
	}
	return all4
}

func leavesBy(r netlink.Route, link int) bool {
	return r.LinkIndex == link ||
		slices.ContainsFunc(r.MultiPath, func(hop *netlink.NexthopInfo) bool { return hop.LinkIndex == link })
}
