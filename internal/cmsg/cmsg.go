//go:build linux

package cmsg

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// Room is enough for what Put writes.
const Room = 64

const ecnMask = 3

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

// Parse reads the control messages of a send. It refuses those that an endpoint
// cannot honour.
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
		c.Local = addr4(data, source4At)
	case pktinfo6:
		if len(data) != unix.SizeofInet6Pktinfo {
			return errMalformed
		}
		c.Local = addr6(data)
	case tos4, class6:
		return c.setClass(data)
	case udpSegment:
		if len(data) != 2 {
			return errMalformed
		}
		c.Segment = int(native.Uint16(data))
	default:
		return fmt.Errorf("OOB has a control message of level %d and type %d: use only PKTINFO, TOS, TCLASS and UDP_SEGMENT", k.level(), k.typ())
	}
	return nil
}

func (c *Control) setClass(data []byte) error {
	var class uint32
	switch len(data) {
	case 1:
		class = uint32(data[0])
	case 4:
		class = native.Uint32(data)
	default:
		return errMalformed
	}
	if class > ecnMask {
		return fmt.Errorf("OOB has the traffic class %#x: give only the two ECN bits there, and the rest in Config.TOS", class)
	}
	c.ECN = uint8(class)
	return nil
}
