//go:build linux

package cmsg

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// PutSegment writes UDP_SEGMENT for a send. Like PutClass and PutSource it needs
// room in oob, and returns the number of bytes that it used.
func PutSegment(oob []byte, size int) int {
	data, n := add(oob, udpSegment, 2)
	native.PutUint16(data, uint16(size))
	return n
}

// PutClass writes the TOS or the TCLASS of a send.
func PutClass(oob []byte, ipv4 bool, class uint8) int {
	k := class6
	if ipv4 {
		k = tos4
	}
	return putInt(oob, k, class)
}

// PutSource writes the PKTINFO of a send. A zero source or interface index leaves
// that choice to the route.
func PutSource(oob []byte, ipv4 bool, source netip.Addr, index int) int {
	ip := source.As16()
	if ipv4 {
		data, n := add(oob, pktinfo4, unix.SizeofInet4Pktinfo)
		native.PutUint32(data[index4At:], uint32(index))
		*(*[4]byte)(data[source4At:]) = [4]byte(ip[12:])
		return n
	}
	data, n := add(oob, pktinfo6, unix.SizeofInet6Pktinfo)
	*(*[16]byte)(data[address6At:]) = ip
	native.PutUint32(data[index6At:], uint32(index))
	return n
}

// PutLabel writes the IPv6 flow label of a send.
func PutLabel(oob []byte, label uint32) int {
	data, n := add(oob, flowInfo, 4)
	binary.BigEndian.PutUint32(data, label)
	return n
}

// PutStampRequest asks for a timestamp as the datagram reaches its interface.
func PutStampRequest(oob []byte) int {
	data, n := add(oob, stampAsk, 4)
	native.PutUint32(data, unix.SOF_TIMESTAMPING_TX_SCHED)
	return n
}

// Received is what the kernel says about a datagram. What it left out is zero.
type Received struct {
	Local     netip.Addr // the datagram's destination, without a zone
	Interface int        // where it arrived
	ECN       uint8
	Segment   int   // the size of the datagrams that GRO merged
	Time      int64 // of its arrival, in Unix nanoseconds
}

// Parse adds to r the control messages that recvmsg wrote. It skips those of
// other kinds, and one that the kernel had to cut short.
func (r *Received) Parse(oob []byte) {
	for len(oob) > 0 {
		k, data, rest, _ := next(oob)
		switch oob = rest; {
		case k == udpGRO && len(data) >= 4:
			r.Segment = int(native.Uint32(data))
		case k == tos4 && len(data) >= 1:
			r.ECN = data[0] & ecnMask
		case k == class6 && len(data) >= 4:
			r.ECN = uint8(native.Uint32(data) & ecnMask)
		case k == pktinfo4 && len(data) >= unix.SizeofInet4Pktinfo:
			r.Local, r.Interface = addr4(data, destination4At), int(native.Uint32(data[index4At:]))
		case k == pktinfo6 && len(data) >= unix.SizeofInet6Pktinfo:
			r.Local, r.Interface = addr6(data), int(native.Uint32(data[index6At:]))
		case (k == stampRead || k == stampAsk && wordSize == 8) && len(data) >= 16:
			r.Time = int64(native.Uint64(data))*1e9 + int64(native.Uint64(data[8:]))
		}
	}
}

// QueuedError is the start of struct sock_extended_err.
type QueuedError struct {
	Errno              unix.Errno
	Origin, Type, Code uint8
}

// ParseError describes an entry of the error queue. It returns the zero value if it cannot.
func ParseError(oob []byte) QueuedError {
	for len(oob) > 0 {
		k, data, rest, _ := next(oob)
		if oob = rest; (k == error4 || k == error6) && len(data) >= 7 {
			return QueuedError{unix.Errno(native.Uint32(data)), data[4], data[5], data[6]}
		}
	}
	return QueuedError{}
}
