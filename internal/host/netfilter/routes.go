//go:build linux

package netfilter

import (
	"encoding/binary"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/ruleset"
)

// A host with more than maxRoutes is not listed again for tooManyPause.
const maxRoutes, tooManyPause = 4096, 10 * time.Minute

var errTooManyRoutes = errors.New("too many routes")

// routeReader keeps the routes for rules that look them up, as firewalld's do for IPv6.
type routeReader struct {
	routes    *ruleset.Routes
	version   uint64 // the host's, before they were listed
	notBefore time.Time
}

// read returns nil if the routes are not known, and the same pointer while they stay
// the same. It runs in the namespace.
func (r *routeReader) read(h *host.Host) *ruleset.Routes {
	h.Sync()
	version := h.Version.Load()
	if r.routes != nil && version == r.version {
		return r.routes
	}
	last := r.routes
	r.routes, r.version = nil, version
	snapshot, err := h.Snapshot()
	if err != nil || !snapshot.Rules().Default4 || !snapshot.Rules().Default6 || time.Now().Before(r.notBefore) {
		return nil
	}
	switch routes, err := host.Whole(listRoutes); {
	case errors.Is(err, errTooManyRoutes):
		r.notBefore = time.Now().Add(tooManyPause)
	case err != nil:
	case last != nil && maps.Equal(last.Main, routes.Main) && slices.Equal(last.Ahead, routes.Ahead):
		r.routes = last
	default:
		r.routes = routes
	}
	return r.routes
}

// followRoutes has the routes read again after each change of the host, while rules need them.
func (w *Watcher) followRoutes() {
	for seen := uint64(0); ; {
		changed := w.host.Changed.Next()
		if rules, version := w.State().Rules, w.host.Version.Load(); rules != nil && rules.AsksRoutes() && version != seen {
			seen = version
			wake(w.wakeRuleset)
		}
		select {
		case <-w.stop:
			return
		case <-changed:
		}
	}
}

func listRoutes() (*ruleset.Routes, error) {
	routes, metrics, count := &ruleset.Routes{Main: map[netip.Prefix]int{}}, map[netip.Prefix]uint32{}, 0
	req := nl.NewNetlinkRequest(unix.RTM_GETROUTE, unix.NLM_F_DUMP)
	req.AddData(new(nl.RtMsg))
	err := req.ExecuteIter(unix.NETLINK_ROUTE, unix.RTM_NEWROUTE, func(message []byte) bool {
		r := parseRoute(message)
		switch best, seen := metrics[r.to]; {
		case !r.to.IsValid():
			return true
		case r.ahead:
			routes.Ahead = append(routes.Ahead, r.to)
		case !seen || r.metric < best:
			metrics[r.to], routes.Main[r.to] = r.metric, r.link
		case r.metric == best && r.link != routes.Main[r.to]:
			routes.Main[r.to] = 0
		}
		count++
		return count <= maxRoutes
	})
	if count > maxRoutes {
		return nil, errTooManyRoutes
	}
	return routes, err
}

type route struct {
	to     netip.Prefix // invalid if the default rules never lead to it
	ahead  bool
	link   int
	metric uint32
}

// parseRoute does without netlink.Route, which leaves out the source that a route selects by.
func parseRoute(message []byte) (r route) {
	head, attrs := nl.DeserializeRtMsg(message), message[unix.SizeofRtMsg:]
	to := map[uint8]netip.Addr{unix.AF_INET: netip.IPv4Unspecified(), unix.AF_INET6: netip.IPv6Unspecified()}[head.Family]
	if !to.IsValid() || head.Flags&unix.RTM_F_CLONED != 0 || head.Table != unix.RT_TABLE_MAIN && head.Table != unix.RT_TABLE_LOCAL {
		return r
	}
	if addr, found := netip.AddrFromSlice(attribute(attrs, unix.RTA_DST)); found {
		to = addr
	}
	r.to = netip.PrefixFrom(to, int(head.Dst_len)).Masked()
	r.ahead = head.Table == unix.RT_TABLE_LOCAL || head.Src_len != 0 || head.Tos != 0
	if metric := attribute(attrs, unix.RTA_PRIORITY); len(metric) == 4 {
		r.metric = binary.NativeEndian.Uint32(metric)
	}
	usable := head.Type == unix.RTN_UNICAST && head.Flags&(unix.RTNH_F_DEAD|unix.RTNH_F_LINKDOWN) == 0
	if link := attribute(attrs, unix.RTA_OIF); usable && len(link) == 4 { // a multipath route has none
		r.link = int(binary.NativeEndian.Uint32(link))
	}
	return r
}
