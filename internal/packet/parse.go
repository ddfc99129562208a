// Package packet reads and writes the Ethernet frames that carry UDP. It runs
// for every datagram on the fast path, and allocates nothing.
package packet

import (
	"encoding/binary"
	"net/netip"
)

const (
	ethLen, tagLen   = 14, 4
	ipv4Len, ipv6Len = 20, 40
	udpLen           = 8

	typeIPv4, typeIPv6, typeVLAN = 0x0800, 0x86dd, 0x8100
	protoUDP                     = 17

	ecnMask = 3
)

// Message is a received datagram.
type Message struct {
	Data  []byte
	Peer  netip.AddrPort
	Local netip.Addr
	ECN   uint8
	Stamp Stamp // of its arrival; zero unless asked for
	Seq   uint64
}

// Parse reports whether frame is a valid, unfragmented UDP datagram, with at
// most one 802.1Q tag and no IP options or extension headers. If so it sets all
// of m but Stamp and Seq, with Data inside frame and addresses without zones.
//
// It verifies the lengths and the UDP checksum, and leaves the IPv4 header's to
// the XDP program. trustUnfinished also accepts a checksum field that holds only the
// pseudo-header's sum. A sender leaves that for checksum offload to finish, and
// virtual devices such as veth pass it on unfinished.
func Parse(m *Message, frame []byte, trustUnfinished bool) bool {
	if len(frame) < ethLen+ipv4Len+udpLen {
		return false
	}
	etherType, ip := binary.BigEndian.Uint16(frame[12:]), frame[ethLen:]
	if etherType == typeVLAN {
		etherType, ip = binary.BigEndian.Uint16(ip[2:]), ip[tagLen:]
	}
	if etherType != typeIPv4 {
		return etherType == typeIPv6 && parseIPv6(m, ip, trustUnfinished)
	}

	const headers, fragmentBits = ipv4Len + udpLen, 0x3fff
	if len(ip) < headers {
		return false
	}
	h := (*[headers]byte)(ip)
	total, size := int(binary.BigEndian.Uint16(h[2:])), binary.BigEndian.Uint16(h[24:])
	end := ipv4Len + int(size)
	if h[0] != 0x45 || h[9] != protoUDP || binary.BigEndian.Uint16(h[6:])&fragmentBits != 0 ||
		end < headers || end > total || total > len(ip) {
		return false
	}
	if check := binary.LittleEndian.Uint16(h[26:]); check != 0 {
		pseudo := add(binary.LittleEndian.Uint64(h[12:]), word(protoUDP)+word(size))
		unfinished := trustUnfinished && check == fold(pseudo)
		if !unfinished && !valid(ip[ipv4Len:end], pseudo) {
			return false
		}
	}
	m.Data = ip[headers:end:end]
	m.Peer = netip.AddrPortFrom(netip.AddrFrom4([4]byte(h[12:])), binary.BigEndian.Uint16(h[20:]))
	m.Local = netip.AddrFrom4([4]byte(h[16:]))
	m.ECN = h[1] & ecnMask
	return true
}

func parseIPv6(m *Message, ip []byte, trustUnfinished bool) bool {
	const headers = ipv6Len + udpLen
	if len(ip) < headers {
		return false
	}
	h := (*[headers]byte)(ip)
	total, size := ipv6Len+int(binary.BigEndian.Uint16(h[4:])), binary.BigEndian.Uint16(h[44:])
	end := ipv6Len + int(size)
	check := binary.LittleEndian.Uint16(h[46:])
	if h[0]>>4 != 6 || h[6] != protoUDP || check == 0 || end < headers || end > total || total > len(ip) {
		return false
	}
	pseudo := add(
		add(add(binary.LittleEndian.Uint64(h[8:]), binary.LittleEndian.Uint64(h[16:])), word(protoUDP)+word(size)),
		add(binary.LittleEndian.Uint64(h[24:]), binary.LittleEndian.Uint64(h[32:])))
	unfinished := trustUnfinished && check == fold(pseudo)
	if !unfinished && !valid(ip[ipv6Len:end], pseudo) {
		return false
	}
	m.Data = ip[headers:end:end]
	m.Peer = netip.AddrPortFrom(netip.AddrFrom16([16]byte(h[8:])), binary.BigEndian.Uint16(h[40:]))
	m.Local = netip.AddrFrom16([16]byte(h[24:]))
	m.ECN = h[1] >> 4 & ecnMask
	return true
}

// Marks returns the TTL or hop limit of a frame that Parse has taken, and its TOS or
// traffic class.
func Marks(frame []byte) (ttl, class uint8) {
	ip := frame[ethLen:]
	if binary.BigEndian.Uint16(frame[12:]) == typeVLAN {
		ip = ip[tagLen:]
	}
	if ip[0]>>4 == 4 {
		return ip[8], ip[1]
	}
	return ip[7], ip[0]<<4 | ip[1]>>4
}
