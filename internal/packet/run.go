package packet

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
)

// Desc is the underlying type of xdp.Desc, which spares this package the import.
type Desc = struct {
	Addr         uint64
	Len, Options uint32
}

// runWindow bounds the length of the frames that ParseRun takes. For longer ones,
// Parse's vectorized checksum saves more than ParseRun's lack of calls.
const runWindow = 256

// ParseRun is Parse for the leading frames that are short and untagged, and have a
// valid checksum and no address that needs a zone. It returns their number, and
// leaves the next one to Parse.
func ParseRun[D ~Desc](ms []Message, mem []byte, descs []D) int {
	descs = descs[:min(len(descs), len(ms))]
	n := run4(ms, mem, descs)
	for taken := 1; taken > 0 && n < len(descs); n += taken {
		if taken = run6(ms[n:], mem, descs[n:]); taken > 0 {
			taken += run4(ms[n+taken:], mem, descs[n+taken:])
		}
	}
	return n
}

func run4[D ~Desc](ms []Message, mem []byte, descs []D) int {
	const udpAt, dataAt = ethLen + ipv4Len, ethLen + ipv4Len + udpLen
	le, be := binary.LittleEndian, binary.BigEndian
	descs = descs[:min(len(descs), len(ms))]
	for i := range descs {
		d := Desc(descs[i])
		if d.Options != 0 || d.Len >= runWindow || d.Addr+runWindow+32 > uint64(len(mem)) {
			return i
		}
		f := (*[runWindow + 32]byte)(mem[d.Addr:])
		total, size := uint32(be.Uint16(f[16:])), uint32(be.Uint16(f[38:]))
		// The EtherType, version and header length; the fragment bits and protocol.
		if le.Uint32(f[12:])&0xffffff != 0x450008 || le.Uint32(f[20:])&0xff00ff3f != protoUDP<<24 ||
			size < udpLen || ipv4Len+size > total || ethLen+total > d.Len {
			return i
		}
		end := uint8(udpAt + size)
		s, carry := bits.Add64(le.Uint64(f[26:]), le.Uint64(f[udpAt:]), 0)
		s, carry = bits.Add64(s, word(protoUDP)+uint64(le.Uint16(f[38:])), carry)
		s, _ = bits.Add64(s, 0, carry)
		at := uint8(dataAt)
		for ; end-at >= 32; at += 32 {
			b := (*[32]byte)(f[at:])
			s, carry = bits.Add64(s, le.Uint64(b[:]), 0)
			s, carry = bits.Add64(s, le.Uint64(b[8:]), carry)
			s, carry = bits.Add64(s, le.Uint64(b[16:]), carry)
			s, carry = bits.Add64(s, le.Uint64(b[24:]), carry)
			s, _ = bits.Add64(s, 0, carry)
		}
		if at != end {
			for ; end-at >= 8; at += 8 {
				s = add(s, le.Uint64(f[at:]))
			}
			s = add(s, le.Uint64(f[at:])&(1<<((end-at)&7*8)-1))
		}
		if fold(s) != 0xffff {
			return i
		}
		m := &ms[i]
		m.ECN = f[15] & ecnMask
		m.Peer, m.Local, m.Data = netip.AddrPortFrom(netip.AddrFrom4([4]byte(f[26:])), be.Uint16(f[udpAt:])),
			netip.AddrFrom4([4]byte(f[30:])), f[dataAt:end:end]
	}
	return len(descs)
}

// run6 repeats the checksum loop of run4, which is too long for the compiler to inline.
func run6[D ~Desc](ms []Message, mem []byte, descs []D) int {
	const udpAt, dataAt = ethLen + ipv6Len, ethLen + ipv6Len + udpLen
	le, be := binary.LittleEndian, binary.BigEndian
	descs = descs[:min(len(descs), len(ms))]
	for i := range descs {
		d := Desc(descs[i])
		if d.Options != 0 || d.Len >= runWindow || d.Addr+runWindow+32 > uint64(len(mem)) {
			return i
		}
		f := (*[runWindow + 32]byte)(mem[d.Addr:])
		total, size := uint32(be.Uint16(f[18:])), uint32(be.Uint16(f[58:]))
		// The EtherType and version. Link-local and multicast addresses begin with fe or ff.
		if le.Uint32(f[12:])&0xf0ffff != 0x60dd86 || f[20] != protoUDP || f[22] >= 0xfe || f[38] >= 0xfe ||
			size < udpLen || size > total || udpAt+total > d.Len || le.Uint16(f[60:]) == 0 {
			return i
		}
		end := uint8(udpAt + size)
		s, carry := bits.Add64(word(protoUDP)+uint64(le.Uint16(f[58:])), le.Uint64(f[udpAt:]), 0)
		s, carry = bits.Add64(s, le.Uint64(f[22:]), carry)
		s, carry = bits.Add64(s, le.Uint64(f[30:]), carry)
		s, carry = bits.Add64(s, le.Uint64(f[38:]), carry)
		s, carry = bits.Add64(s, le.Uint64(f[46:]), carry)
		s, _ = bits.Add64(s, 0, carry)
		at := uint8(dataAt)
		for ; end-at >= 32; at += 32 {
			b := (*[32]byte)(f[at:])
			s, carry = bits.Add64(s, le.Uint64(b[:]), 0)
			s, carry = bits.Add64(s, le.Uint64(b[8:]), carry)
			s, carry = bits.Add64(s, le.Uint64(b[16:]), carry)
			s, carry = bits.Add64(s, le.Uint64(b[24:]), carry)
			s, _ = bits.Add64(s, 0, carry)
		}
		if at != end {
			for ; end-at >= 8; at += 8 {
				s = add(s, le.Uint64(f[at:]))
			}
			s = add(s, le.Uint64(f[at:])&(1<<((end-at)&7*8)-1))
		}
		if fold(s) != 0xffff {
			return i
		}
		m := &ms[i]
		m.ECN = f[15] >> 4 & ecnMask
		m.Peer, m.Local, m.Data = netip.AddrPortFrom(netip.AddrFrom16([16]byte(f[22:])), be.Uint16(f[udpAt:])),
			netip.AddrFrom16([16]byte(f[38:])), f[dataAt:end:end]
	}
	return len(descs)
}
