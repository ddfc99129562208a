package host

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// Flow is what a route may depend on. Addresses have no zone.
type Flow struct {
	Src, Dst netip.AddrPort // the source's address may be zero
	Link     int            // 0 unless the link is given
	Mark     uint32
	TOS      uint8
}

// Route is the kernel's answer for one Flow.
type Route struct {
	Kind    uint8 // unix.RTN_UNICAST, RTN_LOCAL, …
	Link    int
	NextHop netip.Addr
	Src     netip.Addr
	MTU     int   // 0: the link's
	TTL     uint8 // 0: the default
	// Special is set if the kernel would do more than prepend headers:
	// encapsulate, or clear DF for a locked MTU.
	Special bool
}

// Entry is the line of the routing table that a Flow matches. Its Route is that of
// a destination without an exception, and has no Src.
type Entry struct {
	Route
	Prefix  netip.Prefix
	Gateway bool
	// Multipath is set if there may be several next hops. The kernel chooses among
	// them by a secret hash, so only it can tell a flow's.
	Multipath bool
}

// Explains reports whether r is e's own, with no redirect and no learned path MTU.
func (e Entry) Explains(r Route) bool {
	e.Src = r.Src
	return e.Route == r
}

// Route looks f up as the kernel would for a UDP socket. Its error is a bare
// errno. The kernel answers without the RTNL lock.
func (h *Host) Route(f Flow) (Route, error) {
	e, err := h.lookUp(f, 0)
	return e.Route, err
}

// Entry is Route that returns the table's line.
func (h *Host) Entry(f Flow) (Entry, error) { return h.lookUp(f, unix.RTM_F_FIB_MATCH) }

func (h *Host) lookUp(f Flow, flags uint32) (Entry, error) {
	q := h.routes
	q.Lock()
	defer q.Unlock()
	dst, src := f.Dst.Addr(), f.Src.Addr()
	head := q.begin(unix.RTM_GETROUTE, 0, unix.SizeofRtMsg)
	routeHeader{
		family: family(dst.Is4()), destinationBits: byte(dst.BitLen()), sourceBits: byte(src.BitLen()),
		tos: f.TOS &^ 3, flags: flags,
	}.put(head)
	q.putAddr(unix.RTA_DST, dst)
	if src.IsValid() {
		q.putAddr(unix.RTA_SRC, src)
	}
	q.put32(unix.RTA_OIF, uint32(f.Link))
	q.put32(unix.RTA_MARK, f.Mark)
	q.put(unix.RTA_IP_PROTO, []byte{unix.IPPROTO_UDP})
	q.put(unix.RTA_SPORT, []byte{byte(f.Src.Port() >> 8), byte(f.Src.Port())})
	q.put(unix.RTA_DPORT, []byte{byte(f.Dst.Port() >> 8), byte(f.Dst.Port())})
	body, err := q.ask()
	if err != nil {
		return Entry{}, err
	}
	r := Entry{Route: Route{Kind: body[7], NextHop: dst, Src: src}, Prefix: netip.PrefixFrom(dst, int(body[1])).Masked()}
	for kind, value := range attributes(body[unix.SizeofRtMsg:]) {
		switch kind {
		case unix.RTA_OIF:
			r.Link = int(native.Uint32(value))
		case unix.RTA_GATEWAY:
			r.NextHop, r.Gateway = toAddr(value), true
		case unix.RTA_VIA:
			r.NextHop, r.Gateway = toAddr(value[2:]), true
		case unix.RTA_PREFSRC:
			if !src.IsValid() {
				r.Src = toAddr(value)
			}
		case unix.RTA_ENCAP:
			r.Special = true
		case unix.RTA_METRICS:
			r.readMetrics(value)
		}
	}
	// A line with several next hops names no link. Nor does one with a nexthop
	// object, which may be a group, while net.ipv4.nexthop_compat_mode is off.
	r.Multipath = r.Link == 0
	return r, nil
}

func (r *Route) readMetrics(metrics []byte) {
	for kind, value := range attributes(metrics) {
		switch kind {
		case unix.RTAX_MTU:
			r.MTU = int(native.Uint32(value))
		case unix.RTAX_HOPLIMIT:
			r.TTL = uint8(native.Uint32(value))
		case unix.RTAX_LOCK:
			r.Special = r.Special || native.Uint32(value)&(1<<unix.RTAX_MTU) != 0
		}
	}
}

func (q *querier) putAddr(kind uint16, addr netip.Addr) {
	b := addr.As16()
	q.put(kind, b[16-addr.BitLen()/8:])
}
