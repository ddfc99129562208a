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

// Route looks f up as the kernel would for a UDP socket. Its error is a bare
// errno. The kernel answers without the RTNL lock.
func (h *Host) Route(f Flow) (Route, error) {
	q := h.routes
	q.Lock()
	defer q.Unlock()
	dst, src := f.Dst.Addr(), f.Src.Addr()
	head := q.begin(unix.RTM_GETROUTE, 0, unix.SizeofRtMsg)
	head[0], head[1], head[2], head[3] = family(dst.Is4()), byte(dst.BitLen()), byte(src.BitLen()), f.TOS&^3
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
		return Route{}, err
	}
	r := Route{Kind: body[7], NextHop: dst, Src: src}
	for kind, value := range attributes(body[unix.SizeofRtMsg:]) {
		switch kind {
		case unix.RTA_OIF:
			r.Link = int(native.Uint32(value))
		case unix.RTA_GATEWAY:
			r.NextHop = toAddr(value)
		case unix.RTA_VIA:
			r.NextHop = toAddr(value[2:])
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
	return r, nil
}

// NewPathMTU follows an ICMP error that has changed the path MTU to an address,
// which no event tells of.
func (h *Host) NewPathMTU(netip.Addr) { h.Invalidate() }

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
