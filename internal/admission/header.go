package admission

import "encoding/binary"

// header is what a rule could change in a frame, less what differs from one frame
// of a flow to the next. A VLAN tag is left out, as a driver may get it beside the frame.
type header struct {
	macs       [12]byte
	addrs      [32]byte
	ports      [4]byte
	dscp, hops uint8
}

// parseHeader takes UDP in Ethernet, without IP options or extension headers.
func parseHeader(frame []byte) (h header, ok bool) {
	const typeAt, vlan, ipv4, ipv6, udp = 12, 0x8100, 0x0800, 0x86dd, 17
	if len(frame) < typeAt+6 {
		return h, false
	}
	rest := frame[typeAt:]
	if binary.BigEndian.Uint16(rest) == vlan {
		rest = rest[4:]
	}
	switch kind, ip := binary.BigEndian.Uint16(rest), rest[2:]; {
	case kind == ipv4 && len(ip) >= 24 && ip[0] == 0x45 && ip[9] == udp:
		h.ports, h.dscp, h.hops = [4]byte(ip[20:]), ip[1]>>2, ip[8]
		copy(h.addrs[:], ip[12:20])
	case kind == ipv6 && len(ip) >= 44 && ip[6] == udp:
		h.addrs, h.ports, h.dscp, h.hops = [32]byte(ip[8:]), [4]byte(ip[40:]), ip[0]<<4>>2|ip[1]>>6, ip[7]
	default:
		return h, false
	}
	h.macs = [12]byte(frame)
	return h, true
}
