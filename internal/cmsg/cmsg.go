//go:build linux

package cmsg

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"
)

// Room is enough for what Put writes.
const Room = 64

// Put writes to oob the PKTINFO and the TOS or TCLASS that the kernel would for
// a datagram received at local, each only if it fits, and returns their length.
func Put(oob []byte, local netip.Addr, ecn uint8) (n int) {
	if !local.Is4() {
		if len(oob) >= space(unix.SizeofInet6Pktinfo) {
			n = PutSource(oob, false, local, 0)
		}
		if len(oob)-n >= space(4) {
			n += PutClass(oob[n:], false, ecn)
		}
		return n
	}
	if len(oob) >= space(unix.SizeofInet4Pktinfo) {
		n = PutSource(oob, true, local, 0)
		*(*[4]byte)(oob[headerSize+destination4At:]) = local.As4()
	}
	if len(oob)-n >= space(1) {
		data, used := add(oob[n:], tos4, 1) // a received TOS is one byte, not an int
		data[0], n = ecn, n+used
	}
	return n
}

var errMalformed = errors.New("OOB is malformed: pass whole control messages, such as OOB[:NN] of a received datagram")

// Parse reads the control messages of a send. It leaves the kernel to judge those that it
// does not know.
func Parse(oob []byte) (Control, error) {
	var c Control
	for len(oob) > 0 {
		k, data, rest, ok := next(oob)
		if !ok {
			return c, errMalformed
		}
		if err := c.set(k, data); err != nil {
			return c, err
		}
		oob = rest
	}
	if c.Local.IsUnspecified() {
		c.Local = netip.Addr{}
	}
	return c, nil
}

func (c *Control) set(k kind, data []byte) error {
	switch k {
	case pktinfo4:
		if len(data) != unix.SizeofInet4Pktinfo {
			return errMalformed
		}
		c.Local, c.Index = addr4(data, source4At), int(native.Uint32(data[index4At:]))
	case pktinfo6:
		if len(data) != unix.SizeofInet6Pktinfo {
			return errMalformed
		}
		c.Local, c.Index = addr6(data), int(native.Uint32(data[index6At:]))
	case tos4, class6, ttl4, hops6:
		return c.setMark(k, data)
	case udpSegment:
		if len(data) != 2 {
			return errMalformed
		}
		c.Segment = int(native.Uint16(data))
	default:
		c.foreign = true
	}
	return nil
}

// setMark takes a TTL or a class.
func (c *Control) setMark(k kind, data []byte) error {
	var value uint32
	switch {
	case len(data) == 4:
		value = native.Uint32(data)
	case len(data) == 1 && k == tos4:
		value = uint32(data[0])
	default:
		return errMalformed
	}
	c.v4 = c.v4 || k.level() == unix.SOL_IP
	c.v6 = c.v6 || k.level() == unix.SOL_IPV6
	switch isClass := k == tos4 || k == class6; {
	case value > 255 || value == 0 && !isClass:
		c.foreign = true
	case isClass:
		c.Class, c.HasClass = uint8(value), true
	default:
		c.TTL = uint8(value)
	}
	return nil
}
