package dgram

import (
	"errors"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
)

// SyscallConn gives access to the endpoint's kernel socket, so that
// [golang.org/x/net/ipv4.NewPacketConn] and the like take an Endpoint.
//
// Its Control is [Endpoint.Control], and keeps the fast path. Its first Read or Write
// ends the fast path for good: the socket then carries everything, and gives only the
// control messages and ICMP errors that a plain one would. What the endpoint had taken
// in before is left for its own reads. Stats and Capture miss what those two carry.
//
// Read and Write are EINVAL on a framed endpoint, and need Linux.
//
// It turns UDP_GRO off. The ReadFrom of x/net's PacketConn takes no type but *net.UDPConn:
// use its ReadBatch, or [Endpoint.ReadMsgUDP].
func (e *Endpoint) SyscallConn() (syscall.RawConn, error) {
	if e.socket != nil {
		e.socket.Expose()
	}
	return rawConn{e}, nil
}

type rawConn struct{ e *Endpoint }

func (c rawConn) Control(fn func(fd uintptr)) error { return c.e.Control(fn) }

func (c rawConn) Read(fn func(fd uintptr) bool) error {
	err := c.check(fn)
	if err == nil {
		err = c.e.socket.RawRead(fn)
	}
	return c.e.fail("raw-read", err)
}

func (c rawConn) Write(fn func(fd uintptr) bool) error {
	err := c.check(fn)
	if err == nil {
		err = c.e.socket.RawWrite(fn)
	}
	return c.e.fail("raw-write", err)
}

func (c rawConn) check(fn func(fd uintptr) bool) error {
	switch {
	case fn == nil:
		return invalid("the function is nil: pass one that takes the descriptor")
	case c.e.header != 0:
		return invalid("the descriptor of a framed endpoint carries the protocol's packets: use the endpoint's own reads and writes")
	case c.e.socket == nil:
		return advice.Add(errors.ErrUnsupported, "on this host the descriptor is only for options: use the endpoint's own reads and writes")
	}
	return nil
}
