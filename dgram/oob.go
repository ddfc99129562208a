package dgram

import (
	"bytes"

	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// describe fills oob with the control messages that were asked for, of a loan's i-th
// datagram. It returns their length, and MSG_CTRUNC or 0.
func (e *Endpoint) describe(oob []byte, loan layer.Loan, i int) (n, flags int) {
	m := &loan.Messages()[i]
	if e.socket == nil { // nothing tells what was asked for
		return cmsg.Put(oob, m.Local, m.ECN), 0
	}
	asked := e.socket.Asked()
	if d, ok := loan.(layer.Described); ok {
		if all := d.Describe(i); all != nil {
			return cmsg.Select(oob, all, asked)
		}
	}
	var room [cmsg.DescriptionRoom]byte
	return cmsg.Select(oob, cmsg.Describe(room[:], m.Local, 0, 0, m.ECN), asked)
}

// control completes to with the control messages in oob, and returns UDP_SEGMENT's size or 0.
func (e *Endpoint) control(to *layer.Dest, oob []byte) (segment int, err error) {
	if len(oob) == 0 {
		return 0, nil
	}
	c, err := cmsg.Parse(oob)
	if err != nil {
		return 0, invalid(err.Error())
	}
	to.Local, to.ECN = c.Local, c.Class&3
	switch {
	case c.Simple() && (e.socket == nil || e.socket.Ordinary(*to, c)):
	case e.socket == nil:
		return 0, invalid("this endpoint takes only a source address, ECN bits and UDP_SEGMENT in OOB: set the rest in Config")
	default:
		to.Control = new(c)
		to.Control.Raw = bytes.Clone(oob)
	}
	return c.Segment, nil
}
