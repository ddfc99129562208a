package connect

import (
	"net/netip"

	"github.com/xdpfab/xdpfab/internal/notify"
	"github.com/xdpfab/xdpfab/internal/packet"
)

// Path is the way to one peer.
type Path struct {
	// Peer is what was looked up.
	Peer netip.AddrPort
	// Err is why nothing can be sent to the peer. The rest then means nothing.
	Err error
	// Direct is the longest frame that Put may build. It is 0 where only the
	// kernel can reach the peer.
	Direct int
	// Fits is one more than the longest payload that Put may carry on this path, and
	// 0 where Direct is.
	Fits int
	// MaxPayload is the most that fits the path's MTU.
	MaxPayload int
	// Interface is the index of the interface that the route names.
	Interface int
	// Member is the index of the one that a bond there would send this flow on, if
	// that has the fast path. Otherwise it is 0.
	Member int
	// Local is set if the peer is this host.
	Local bool
	// NoCarrier is set while that interface would drop everything.
	NoCarrier bool
	// Unresolved is set while the MAC of NextHop is unknown.
	Unresolved bool
	NextHop    netip.Addr
	// Source and Scope are the address and interface index that a kernel socket
	// has to be told for this peer. Either may be zero.
	Source netip.Addr
	Scope  int
	// Control is the caller's to set: control messages for a kernel socket, which then
	// say all that Source and Scope would.
	Control []byte

	settled          bool // good news, which may be trusted until an event says otherwise
	route, neighbour notify.Watch
	from             netip.AddrPort
	header           packet.Template
	labels           labeller
	multipath        bool      // known only where it matters to Label or to the reach
	bond             *bondHash // nil unless Member depends on the peer
	reach
}

// Current reports that a Lookup would change nothing.
func (p *Path) Current() bool { return p.settled && p.route.Holds() && p.neighbour.Holds() }

// Aim makes p the path to another peer, as a Lookup would, if that peer shares it.
// Otherwise it reports false and changes nothing.
func (p *Path) Aim(peer netip.AddrPort, local netip.Addr) bool {
	addr, port := packet.AddrOf(peer.Addr()), peer.Port()
	is4 := peer.Addr().Is4()
	if !addr.Within(p.first, p.last) || is4 != p.Peer.Addr().Is4() || !p.takes(peer, local) {
		return false
	}
	if p.Peer == peer {
		return true
	}
	p.Peer = peer
	if p.shared {
		p.countUse()
	}
	if p.bond != nil {
		p.Member = p.bond.member(p.from, peer)
	}
	if is4 {
		p.header.Aim4(addr, port)
	} else if p.Direct > 0 {
		p.header.Aim6(addr, port, p.labels.of(addr, port))
	}
	return true
}

// From is the source of what Put builds.
func (p *Path) From() netip.AddrPort { return p.from }

// Label is the IPv6 flow label of what Put builds, for a kernel socket to use too. It is 0
// without one, where it is the kernel's own, and on a multipath route, where the kernel would
// choose the next hop by it.
//
// A connected endpoint keeps the label that the kernel gave its second datagram. Any other
// flow gets one of ours when the rings first come, and keeps it. The kernel sends with its
// own on a multipath route, and beside a socket with an exclusive label.
func (p *Path) Label() uint32 {
	if p.labels.source == 0 || p.multipath {
		return 0
	}
	return p.labels.of(packet.AddrOf(p.Peer.Addr()), p.Peer.Port())
}

// HeaderLen is what Put adds to a payload.
func (p *Path) HeaderLen() int { return p.header.Len() }

// Put builds a whole frame, with checksums, and returns its length. frame has
// room for that, and for 128 bytes at least. A nonzero ecn replaces the low
// bits of the TOS.
func (p *Path) Put(frame, payload []byte, ecn uint8) int { return p.header.Put(frame, payload, ecn) }

// PutParts is Put for a payload that is joined from parts.
func (p *Path) PutParts(frame []byte, parts [][]byte, ecn uint8) int {
	return p.header.PutParts(frame, parts, ecn)
}
