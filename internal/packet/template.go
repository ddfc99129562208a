package packet

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
)

// Addr is an IP address as a number. An IPv4 address is mapped.
type Addr struct{ Hi, Lo uint64 }

// Bounds returns the first and the last address of a masked prefix.
func Bounds(p netip.Prefix) (first, last Addr) {
	first, free := AddrOf(p.Addr()), p.Addr().BitLen()-p.Bits()
	return first, Addr{first.Hi | (1<<max(free-64, 0) - 1), first.Lo | (1<<free - 1)}
}

// Less orders addresses.
func (a Addr) Less(b Addr) bool {
	_, borrow := bits.Sub64(a.Lo, b.Lo, 0)
	_, borrow = bits.Sub64(a.Hi, b.Hi, borrow)
	return borrow != 0
}

// Within reports whether a is in the prefix with these Bounds.
func (a Addr) Within(first, last Addr) bool {
	return (a.Hi^first.Hi)&^(first.Hi^last.Hi)|(a.Lo^first.Lo)&^(first.Lo^last.Lo) == 0
}

// Template is a Header that can be aimed at one peer after another.
type Template struct {
	Header
	ipSum, udpSum uint16 // the partial checksums without the peer
}

// NewTemplate takes only the family from f.Dst. Aim it before use.
func NewTemplate(f Flow) Template {
	nobody, udpSumAt := netip.IPv6Unspecified(), 4
	if f.Dst.Addr().Unmap().Is4() {
		nobody, udpSumAt = netip.IPv4Unspecified(), 2
	}
	f.Dst = netip.AddrPortFrom(nobody, 0)
	h := NewHeader(f)
	ip := h.raw[h.ipAt():]
	return Template{h, binary.LittleEndian.Uint16(ip[10:]), binary.LittleEndian.Uint16(ip[udpSumAt:])}
}

// Aim4 sets the destination of an IPv4 header.
func (t *Template) Aim4(addr Addr, port uint16) {
	le, ip := binary.LittleEndian, (*[ipv4Len + 4]byte)(t.raw[t.ipAt():])
	dst := bits.ReverseBytes32(uint32(addr.Lo))
	halves := dst>>16 + dst&0xffff
	le.PutUint32(ip[16:], dst)
	binary.BigEndian.PutUint16(ip[ipv4Len+2:], port)
	le.PutUint16(ip[10:], fold32(uint32(t.ipSum)+halves))
	le.PutUint16(ip[2:], fold32(uint32(t.udpSum)+halves+uint32(word(port))))
}

// Aim6 sets the destination of an IPv6 header, and its flow label of 20 bits.
func (t *Template) Aim6(addr Addr, port uint16, label uint32) {
	le, be, ip := binary.LittleEndian, binary.BigEndian, (*[ipv6Len + 4]byte)(t.raw[t.ipAt():])
	hi, lo := bits.ReverseBytes64(addr.Hi), bits.ReverseBytes64(addr.Lo)
	be.PutUint32(ip[:], be.Uint32(ip[:])>>20<<20|label)
	le.PutUint64(ip[24:], hi)
	le.PutUint64(ip[32:], lo)
	be.PutUint16(ip[ipv6Len+2:], port)
	le.PutUint16(ip[4:], fold(add(add(hi, lo), uint64(t.udpSum)+word(port))))
}
