package packet

import (
	"bytes"
	"encoding/binary"
	"net/netip"
)

// Flow is what all frames to one peer have in common. Src and Dst are of one
// family; an IPv4-mapped address counts as IPv4.
type Flow struct {
	SrcMAC, DstMAC [6]byte
	VLAN           uint16 // the whole tag, with its priority bits; 0: untagged
	Src, Dst       netip.AddrPort
	TOS, TTL       uint8
	ID             uint16 // of the first IPv4 frame
	Invites        bool   // the IDs grow by InvitingStep, and not by one
}

// Header is a flow's preformatted Ethernet, IP and UDP header, in one cache
// line. The longest header, IPv6 with a VLAN tag, has 66 bytes, but its last four
// are the UDP length and checksum, which Put computes. To stay within 64 bytes,
// Put's precomputed values are stored in fields that it overwrites anyway:
//
//	IP length      the partial UDP checksum, without lengths and payload
//	IPv4 checksum  the partial IPv4 header checksum, without the length and the ID
//	bytes 58 to 61 the step of the IPv4 IDs, and the next, in little-endian order
//	byte 63        the header's length
type Header struct{ raw [64]byte }

const (
	stepAt, idAt, lenAt = 58, 60, 63
	dontFragment        = 0x4000
)

// NewHeader formats f. IPv4 frames get DF, and IDs that count up, as some routers
// fragment all the same.
func NewHeader(f Flow) Header {
	var h Header
	copy(h.raw[0:], f.DstMAC[:])
	copy(h.raw[6:], f.SrcMAC[:])
	at := ethLen
	if f.VLAN != 0 {
		binary.BigEndian.PutUint16(h.raw[12:], typeVLAN)
		binary.BigEndian.PutUint16(h.raw[14:], f.VLAN)
		at += tagLen
	}
	etherType, ip := h.raw[at-2:], h.raw[at:]
	src, dst := f.Src.Addr().As16(), f.Dst.Addr().As16()
	ports := func(udp []byte) {
		binary.BigEndian.PutUint16(udp, f.Src.Port())
		binary.BigEndian.PutUint16(udp[2:], f.Dst.Port())
	}
	if f.Dst.Addr().Unmap().Is4() {
		binary.BigEndian.PutUint16(etherType, typeIPv4)
		binary.BigEndian.PutUint16(ip[6:], dontFragment)
		ip[0], ip[1], ip[8], ip[9] = 0x45, f.TOS, f.TTL, protoUDP
		copy(ip[12:], src[12:])
		copy(ip[16:], dst[12:])
		ports(ip[ipv4Len:])
		binary.LittleEndian.PutUint16(ip[10:], fold(sum(ip[:ipv4Len], 0)))
		binary.LittleEndian.PutUint16(ip[2:], fold(sum(ip[12:ipv4Len+4], word(protoUDP))))
		binary.LittleEndian.PutUint16(h.raw[idAt:], f.ID)
		h.raw[stepAt] = 1
		if f.Invites {
			binary.LittleEndian.PutUint16(h.raw[stepAt:], InvitingStep)
		}
		h.raw[lenAt] = byte(at + ipv4Len + udpLen)
		return h
	}
	binary.BigEndian.PutUint16(etherType, typeIPv6)
	binary.BigEndian.PutUint32(ip, 6<<28|uint32(f.TOS)<<20)
	ip[6], ip[7] = protoUDP, f.TTL
	copy(ip[8:], src[:])
	copy(ip[24:], dst[:])
	ports(ip[ipv6Len:])
	binary.LittleEndian.PutUint16(ip[4:], fold(sum(ip[8:ipv6Len+4], word(protoUDP))))
	h.raw[lenAt] = byte(at + ipv6Len + udpLen)
	return h
}

// Len returns the number of bytes that precede the payload.
func (h *Header) Len() int { return int(h.raw[lenAt]) }

func (h *Header) ipAt() int {
	if h.raw[12] == typeVLAN>>8 {
		return ethLen + tagLen
	}
	return ethLen
}

// Put writes the header and payload to frame, with lengths and checksums, and
// returns the frame's length. A nonzero ecn replaces the low bits of the TOS.
// frame has room for the result and at least 128 bytes, which Put may clobber,
// and does not overlap payload. It has one caller at a time.
func (h *Header) Put(frame, payload []byte, ecn uint8) int { return put(h, frame, payload, ecn) }

func putGeneric(h *Header, frame, payload []byte, ecn uint8) int {
	if ecn == 0 {
		return h.PutParts(frame, [][]byte{payload}, 0)
	}
	n := put(h, frame, payload, 0)
	h.setECN(frame, ecn)
	return n
}

// PutParts is Put for a payload that is joined from parts.
func (h *Header) PutParts(frame []byte, parts [][]byte, ecn uint8) int {
	n := h.Len()
	f := (*[128]byte)(frame)
	*(*[64]byte)(f[:]) = h.raw
	end := n
	for _, part := range parts {
		end += copy(frame[end:end+len(part):len(frame)], part)
	}
	size := uint16(udpLen + end - n)
	at := h.ipAt()
	// Reads go to h: reading back from frame would wait for the stores.
	from, to := (*[12]byte)(h.raw[at:]), (*[12]byte)(f[at:])
	var partial uint16
	if n < ethLen+ipv6Len {
		id := binary.LittleEndian.Uint16(h.raw[idAt:])
		binary.LittleEndian.PutUint16(h.raw[idAt:], id+binary.LittleEndian.Uint16(h.raw[stepAt:]))
		binary.BigEndian.PutUint16(to[4:], id)
		check := uint64(binary.LittleEndian.Uint16(from[10:])) + word(ipv4Len+size) + word(id)
		partial = binary.LittleEndian.Uint16(from[2:])
		binary.BigEndian.PutUint16(to[2:], ipv4Len+size)
		binary.LittleEndian.PutUint16(to[10:], ^fold32(uint32(check)))
	} else {
		partial = binary.LittleEndian.Uint16(from[4:])
		binary.BigEndian.PutUint16(to[4:], size)
	}
	tail := (*[4]byte)(f[n-4:])
	binary.BigEndian.PutUint16(tail[:], size)
	// The length counts twice: in the pseudo-header and in the UDP header.
	check := ^fold(sum(frame[n:end], uint64(partial)+2*word(size)))
	if check == 0 {
		check = 0xffff // zero would mean no checksum
	}
	binary.LittleEndian.PutUint16(tail[2:], check)
	if ecn != 0 {
		h.setECN(frame, ecn)
	}
	return end
}

// setECN marks a finished frame. The UDP checksum does not cover the bits, so only the
// IPv4 header checksum needs an update.
func (h *Header) setECN(frame []byte, ecn uint8) {
	ip := (*[12]byte)(frame[h.ipAt():])
	if ecn &= ecnMask; h.Len() > ethLen+ipv6Len {
		ip[1] = ip[1]&^(ecnMask<<4) | ecn<<4
		return
	}
	// Subtract the old ECN bits from the checksum and add the new (RFC 1624).
	check := uint64(^binary.LittleEndian.Uint16(ip[10:])) + word(^uint16(ip[1]&ecnMask)) + word(uint16(ecn))
	ip[1] = ip[1]&^ecnMask | ecn
	binary.LittleEndian.PutUint16(ip[10:], ^fold32(uint32(check)))
}

// Alike reports whether two frames have the same headers of that length, but for the
// checksums and the IPv4 ID.
func Alike(a, b []byte, headerLen int) bool {
	end := headerLen - 2
	if headerLen > ethLen+ipv6Len {
		return bytes.Equal(a[:end], b[:end])
	}
	same := func(from, to int) bool { return bytes.Equal(a[from:to], b[from:to]) }
	ip := headerLen - ipv4Len - udpLen
	return same(0, ip+4) && same(ip+6, ip+10) && same(ip+12, end)
}
