//go:build linux

package ruleset

import (
	"bytes"
	mathbits "math/bits"
	"net/netip"
	"slices"
)

// A ban names its peers. A proof for any peer can leave those out, and then holds for all others.

// maxExcept bounds the prefixes that are left out of one family.
const maxExcept = 8192

// peerBits says that some registers hold the first bits of an unknown peer's address,
// and zeros after those.
type peerBits struct {
	span
	count int
}

// notePeer follows a load from an offset in the headers.
func (r *run) notePeer(offset int, to span) {
	size := r.flow.Peer.Addr().BitLen() / 8
	at := r.headers.udp - size
	if r.flow.Inbound {
		at -= size
	}
	if r.singles && offset == at && to.size <= size {
		r.nextPeer = peerBits{to, 8 * to.size}
	}
}

// maskPeer follows a bitwise operation.
func (r *run) maskPeer(from, to span, mask, xor []byte) {
	if from != r.peer.span || slices.Max(xor) != 0 {
		return
	}
	count := 0
	for _, b := range mask {
		count += mathbits.OnesCount8(b)
	}
	prefix, _ := r.address(bytes.Repeat([]byte{0xff}, len(mask))).Prefix(count)
	if prefix.Addr() == r.address(mask) {
		r.nextPeer = peerBits{to, min(count, r.peer.count)}
	}
}

// address pads the start of an address with zeros.
func (r *run) address(start []byte) netip.Addr {
	b := r.flow.Peer.Addr().AsSlice()
	copy(b, start)
	addr, _ := netip.AddrFromSlice(b)
	return addr
}

func (r *run) suspectEqual(from span, value []byte) {
	if from == r.peer.span {
		prefix := netip.PrefixFrom(r.address(value), r.peer.count).Masked()
		r.suspects = func() []netip.Prefix { return []netip.Prefix{prefix} }
	}
}

func (r *run) suspectMembers(key span, s *set) {
	whole := key == r.peer.span && r.peer.count == r.flow.Peer.Addr().BitLen()
	if whole && s.catchAll == nil && s.fields == nil && len(s.elements) <= 2*maxExcept {
		r.suspects = s.prefixes
	}
}

// leavesOutSuspects reports that the rule in hand turns away only peers who are now left out.
func (w *walker) leavesOutSuspects() bool {
	r := &w.run
	if r.suspects == nil || r.fault == "" && (len(r.verdicts) != 1 || r.verdicts[0].code != drop) {
		return false
	}
	w.except = append(w.except, r.suspects()...)
	return len(w.except) <= maxExcept
}

// leavesOutStrays reports that the peers whose routes do not lead back are now left out.
func (w *walker) leavesOutStrays() bool {
	if w.singles && !w.astray && w.flow.Routes != nil {
		strays := w.flow.Routes.strays(w.flow.Link, w.flow.Peer.Addr())
		if w.astray = len(w.except)+len(strays) <= maxExcept; w.astray {
			w.except = append(w.except, strays...)
		}
	}
	return w.astray
}

// prefixes takes a set of addresses.
func (s *set) prefixes() (list []netip.Prefix) {
	for i, e := range s.elements {
		first, _ := netip.AddrFromSlice(e.key)
		var end netip.Addr // the first past the element, or none
		if !s.intervals {
			end = first.Next()
		} else if i+1 < len(s.elements) {
			end, _ = netip.AddrFromSlice(s.elements[i+1].key)
		}
		for !e.closes && first.IsValid() && first != end {
			p := widest(first, end)
			list = append(list, p)
			first = lastOf(p).Next()
		}
	}
	return list
}

// widest returns the largest prefix that begins at first and ends before end.
func widest(first, end netip.Addr) netip.Prefix {
	p := netip.PrefixFrom(first, first.BitLen())
	for p.Bits() > 0 {
		wider := netip.PrefixFrom(first, p.Bits()-1)
		if wider != wider.Masked() || wider.Contains(end) {
			break
		}
		p = wider
	}
	return p
}

func lastOf(p netip.Prefix) netip.Addr {
	b := p.Addr().AsSlice()
	for bit := p.Bits(); bit < 8*len(b); bit++ {
		b[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(b)
	return last
}
