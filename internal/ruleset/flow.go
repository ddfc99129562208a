//go:build linux

package ruleset

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// Flow is one direction of a conversation, in unfragmented UDP without IP options or
// extension headers.
type Flow struct {
	Inbound bool
	// Local and Peer are of one family. An unspecified address stands for any, and so
	// does port 0.
	Local, Peer netip.AddrPort
	// Groups says that an inbound flow's unspecified Local may be a multicast group.
	// Otherwise the table "local" routes it to the host.
	Groups bool

	Link     int
	LinkName string
	// Stacked says that the link is on top of others, as a VLAN is.
	Stacked bool

	// Mark is the socket's.
	Mark uint32
	// MarksRoute says that a routing rule selects by mark.
	MarksRoute bool
	// RoutedBack says that the route to Peer is known to leave through Link.
	RoutedBack bool
	// Routes, which may be nil, lets Survey leave out the peers whose routes do not.
	Routes *Routes

	Entry Entry
	// Untracked supposes that `notrack` covers the flow.
	Untracked bool
}

// Entry is a flow's conntrack entry, which shows no NAT and no helper. The zero value is none.
type Entry struct {
	Exists bool
	// Any stands for every entry that has seen a reply.
	Any bool
	// Inbound says that the peer began the flow.
	Inbound bool
	Status  uint32
	Mark    uint32
}

// The bits of Entry.Status.
const (
	SeenReply  = 1 << 1
	Assured    = 1 << 2
	Confirmed  = 1 << 3
	SrcNATDone = 1 << 7
	DstNATDone = 1 << 8
)

// Replied reports whether conntrack has seen both directions.
func (e Entry) Replied() bool { return e.Any || e.Status&SeenReply != 0 }

// Verdict is the result of a walk.
type Verdict struct {
	// Obstacle is "" if every way through the rules accepts the flow unchanged. Otherwise
	// it names the table, the chain and the rule that keep it with the kernel.
	Obstacle string
	// NeedsEntry says that the obstacle is conntrack, which tracks a flow that has no Entry.
	NeedsEntry bool
	// General says that every flow for which this one stands has the obstacle.
	General bool
	// Particular says that the proof rests on the entry's mark, or on who began the flow.
	Particular bool
}

func (f *Flow) ipv6() bool { return f.Local.Addr().Is6() }

func (f *Flow) ends() (from, to netip.AddrPort) {
	if f.Inbound {
		return f.Peer, f.Local
	}
	return f.Local, f.Peer
}

// localIsOwn reports that a lookup of Local's type gives "local".
func (f *Flow) localIsOwn() bool {
	addr := f.Local.Addr()
	return !addr.IsMulticast() && (!f.Groups || !addr.IsUnspecified())
}

// headers is what the IP and UDP headers of a flow's datagrams have in common.
type headers struct {
	least, most [48]byte
	vague       [48]bool // the bytes that a narrower flow would have
	udp         int      // where that header begins
}

func (h *headers) bits() bits { return bits{h.least[:], h.most[:]}.slice(0, h.udp+8) }

func (h *headers) fill(f *Flow) {
	from, to := f.ends()
	size := from.Addr().BitLen() / 8
	h.udp = 20
	if f.ipv6() {
		h.udp = 40
	}
	h.bits().forget()
	if f.ipv6() {
		h.least[0], h.most[0] = 0x60, 0x6f
		h.put(6, []byte{unix.IPPROTO_UDP}, false)
	} else {
		h.put(0, []byte{0x45}, false)
		h.most[6], h.most[7] = 0xc0, 0 // no fragment
		h.put(9, []byte{unix.IPPROTO_UDP}, false)
	}
	for i, end := range []netip.AddrPort{from, to} {
		h.put(h.udp-(2-i)*size, end.Addr().AsSlice(), end.Addr().IsUnspecified())
		h.put(h.udp+2*i, binary.BigEndian.AppendUint16(nil, end.Port()), end.Port() == 0)
	}
}

func (h *headers) put(at int, value []byte, vague bool) {
	if !vague {
		h.bits().slice(at, len(value)).set(value)
	}
	for i := range value {
		h.vague[at+i] = vague
	}
}
