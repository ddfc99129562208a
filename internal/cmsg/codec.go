//go:build linux

package cmsg

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

var native = binary.NativeEndian

// kind is a control message's level and type in one word, for a switch.
type kind uint64

const (
	pktinfo4   kind = unix.SOL_IP<<32 | unix.IP_PKTINFO
	pktinfo6   kind = unix.SOL_IPV6<<32 | unix.IPV6_PKTINFO
	tos4       kind = unix.SOL_IP<<32 | unix.IP_TOS
	class6     kind = unix.SOL_IPV6<<32 | unix.IPV6_TCLASS
	ttl4       kind = unix.SOL_IP<<32 | unix.IP_TTL
	hops6      kind = unix.SOL_IPV6<<32 | unix.IPV6_HOPLIMIT
	flowInfo   kind = unix.SOL_IPV6<<32 | 11 // IPV6_FLOWINFO
	error4     kind = unix.SOL_IP<<32 | unix.IP_RECVERR
	error6     kind = unix.SOL_IPV6<<32 | unix.IPV6_RECVERR
	udpSegment kind = unix.SOL_UDP<<32 | unix.UDP_SEGMENT
	udpGRO     kind = unix.SOL_UDP<<32 | unix.UDP_GRO
	stampAsk   kind = unix.SOL_SOCKET<<32 | unix.SO_TIMESTAMPING
	stampRead  kind = unix.SOL_SOCKET<<32 | unix.SO_TIMESTAMPING_NEW
)

func (k kind) level() int32 { return int32(k >> 32) }
func (k kind) typ() int32   { return int32(k) }

// A struct cmsghdr is a length of one machine word, then a level and a type of 32
// bits each. It is accessed bytewise, since a caller's buffer may be unaligned.
const (
	wordSize   = int(unsafe.Sizeof(uintptr(0)))
	headerSize = unix.SizeofCmsghdr
)

// space is the room that a message with size bytes of data takes.
func space(size int) int { return headerSize + (size+wordSize-1)&^(wordSize-1) }

// add starts a message at the beginning of oob, which has room for it. It returns
// the message's zeroed data, and the room that the message takes.
func add(oob []byte, k kind, size int) (data []byte, n int) {
	n = space(size)
	oob = oob[:n]
	clear(oob)
	putHeader(oob, k, size)
	return oob[headerSize:][:size], n
}

func putHeader(oob []byte, k kind, size int) {
	if wordSize == 8 {
		native.PutUint64(oob, uint64(headerSize+size))
	} else {
		native.PutUint32(oob, uint32(headerSize+size))
	}
	native.PutUint32(oob[wordSize:], uint32(k.level()))
	native.PutUint32(oob[wordSize+4:], uint32(k.typ()))
}

// next splits the first message off oob. ok is false if oob does not begin with a
// whole message.
func next(oob []byte) (k kind, data, rest []byte, ok bool) {
	if len(oob) < headerSize {
		return 0, nil, nil, false
	}
	length := uint64(native.Uint32(oob))
	if wordSize == 8 {
		length = native.Uint64(oob)
	}
	if length < headerSize || length > uint64(len(oob)) {
		return 0, nil, nil, false
	}
	k = kind(native.Uint32(oob[wordSize:]))<<32 | kind(native.Uint32(oob[wordSize+4:]))
	data = oob[headerSize:length]
	return k, data, oob[min(space(len(data)), len(oob)):], true
}

// The offsets of the fields of struct in_pktinfo and struct in6_pktinfo.
const (
	index4At, source4At, destination4At = 0, 4, 8
	address6At, index6At                = 0, 16
)

func addr4(data []byte, at int) netip.Addr { return netip.AddrFrom4([4]byte(data[at:])) }
func addr6(data []byte) netip.Addr         { return netip.AddrFrom16([16]byte(data[address6At:])).Unmap() }
