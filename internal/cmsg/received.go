//go:build linux

package cmsg

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// Describe writes to oob, which has DescriptionRoom, the control messages that a socket with every
// option of Kinds would give, in the kernel's order. It leaves out a TTL of 0.
func Describe(oob []byte, local netip.Addr, link int, ttl, class uint8) []byte {
	n := PutSource(oob, false, local, link) // a dual-stack socket gives it for IPv4 too
	if !local.Is4() {
		if ttl != 0 {
			n += putInt(oob[n:], hops6, ttl)
		}
		return oob[:n+putInt(oob[n:], class6, class)]
	}
	data, used := add(oob[n:], pktinfo4, unix.SizeofInet4Pktinfo)
	n += used
	native.PutUint32(data[index4At:], uint32(link))
	*(*[4]byte)(data[destination4At:]) = local.As4()
	if !local.IsMulticast() {
		*(*[4]byte)(data[source4At:]) = local.As4()
	}
	if ttl != 0 {
		n += putInt(oob[n:], ttl4, ttl)
	}
	data, used = add(oob[n:], tos4, 1) // a received TOS is one byte, not an int
	data[0] = class
	return oob[:n+used]
}

func putInt(oob []byte, k kind, value uint8) int {
	data, n := add(oob, k, 4)
	native.PutUint32(data, uint32(value))
	return n
}

// Select copies to oob those of all that a program has asked for, and cuts them short
// as the kernel does. It returns their length, and MSG_CTRUNC or 0.
func Select(oob, all []byte, asked Kinds) (n, flags int) {
	for len(all) > 0 {
		k, data, rest, ok := next(all)
		all = rest
		if !ok || !asked.has(k) {
			continue
		}
		room := len(oob) - n - headerSize
		if room < len(data) {
			flags = unix.MSG_CTRUNC
		}
		if room < 0 {
			break
		}
		data = data[:min(len(data), room)]
		end := min(n+space(len(data)), len(oob))
		clear(oob[n:end])
		putHeader(oob[n:], k, len(data))
		copy(oob[n+headerSize:], data)
		n = end
	}
	return n, flags
}

// has is true for the other kinds, as the endpoint never turns those on for itself.
func (asked Kinds) has(k kind) bool {
	switch k {
	case pktinfo4:
		return asked&Info4 != 0
	case ttl4:
		return asked&TTL4 != 0
	case tos4:
		return asked&Class4 != 0
	case pktinfo6:
		return asked&Info6 != 0
	case hops6:
		return asked&TTL6 != 0
	case class6:
		return asked&Class6 != 0
	case stampAsk, stampRead:
		return asked&Stamps != 0
	}
	return k != udpGRO // the endpoint has split what was merged
}
