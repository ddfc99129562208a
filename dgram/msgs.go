package dgram

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"

	"golang.org/x/net/ipv4"

	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// ReadBatch waits for one datagram, copies up to len(ms) of them as
// [ipv4.PacketConn.ReadBatch] does, and returns their number. It serves IPv6
// too: ipv6.Message is the same type.
//
// A datagram is scattered over Buffers, and one that does not fit sets
// MSG_TRUNC in Flags. OOB gets the control messages that the socket's options ask
// for. If they ask for none, it gets PKTINFO, with the local address and no interface
// index, and then TOS or TCLASS, with the ECN bits, each if it fits; 64 bytes
// hold both. With MSG_TRUNC in flags, N is the datagram's whole length. With
// MSG_DONTWAIT, finding nothing is EAGAIN. Any other flag but MSG_WAITFORONE is EINVAL.
func (e *Endpoint) ReadBatch(ms []ipv4.Message, flags int) (int, error) {
	if bad := flags &^ (cmsg.Trunc | cmsg.WaitForOne | cmsg.DontWait); bad != 0 {
		return 0, e.fail("read", invalid(fmt.Sprintf("unsupported flags %#x: use 0, MSG_TRUNC or MSG_DONTWAIT", bad)))
	}
	if len(ms) == 0 {
		return 0, nil
	}
	receive := e.c.Receive
	if flags&cmsg.DontWait != 0 {
		receive = e.c.TryReceive
	}
	loan, err := receive(min(len(ms), recvBatch))
	if loan == nil {
		return 0, e.fail("read", cmp.Or(err, errNothingThere))
	}
	defer loan.Return()
	got := loan.Messages()
	asked := e.socket != nil && e.socket.Asked() != 0
	for i := range got {
		from, m := &got[i], &ms[i]
		m.N, m.Flags = scatter(m.Buffers, from.Data), 0
		if m.N < len(from.Data) {
			m.Flags = cmsg.Trunc
		}
		if flags&cmsg.Trunc != 0 {
			m.N = len(from.Data)
		}
		if asked {
			n, cut := e.describe(m.OOB, loan, i)
			m.NN, m.Flags = n, m.Flags|cut
		} else {
			m.NN = cmsg.Put(m.OOB, from.Local, from.ECN)
		}
		m.Addr = newUDPAddr(from.Peer)
	}
	return len(got), nil
}

var errNothingThere = os.NewSyscallError("recvmmsg", syscall.EAGAIN)

func scatter(bufs [][]byte, p []byte) (n int) {
	for _, b := range bufs {
		n += copy(b, p[n:])
	}
	return n
}

// newUDPAddr is net.UDPAddrFromAddrPort in one allocation. Callers keep
// addresses, so a message's old one cannot be reused.
func newUDPAddr(a netip.AddrPort) *net.UDPAddr {
	both := &struct {
		addr net.UDPAddr
		ip   [16]byte
	}{ip: a.Addr().As16()}
	both.addr = net.UDPAddr{IP: both.ip[16-a.Addr().BitLen()/8:], Port: int(a.Port()), Zone: a.Addr().Zone()}
	return &both.addr
}

// WriteBatch sends ms as [ipv4.PacketConn.WriteBatch] does, each like WriteTo
// but with one flush at the end. It returns the number that it accepted, and an
// error if that is not all. A nil Addr means the peer.
//
// OOB may hold any control message. The rings honour PKTINFO, TOS, TCLASS, TTL,
// HOPLIMIT and UDP_SEGMENT, which cuts the message into datagrams of that size. With
// another, the kernel sends the message. A class of ECN bits alone is added to Config.TOS.
// N counts the bytes accepted, also in the message that failed. Any flag but
// MSG_DONTWAIT is EINVAL.
//
// A message with a DSCP, TTL or interface other than the route's is not batched.
func (e *Endpoint) WriteBatch(ms []ipv4.Message, flags int) (int, error) {
	how := layer.AsSocket | layer.More
	if bad := flags &^ cmsg.DontWait; bad != 0 {
		return 0, e.refuse(invalid(fmt.Sprintf("unsupported flags %#x: use 0 or MSG_DONTWAIT", bad)))
	} else if flags != 0 {
		how |= layer.DontWait
	}
	for i := range ms {
		if err := e.writeMsg(&ms[i], how, len(ms) == 1); err != nil {
			return i, err
		}
	}
	e.c.Flush()
	return len(ms), nil
}

var gathered = sync.Pool{New: func() any { return new([]byte) }}

func (e *Endpoint) writeMsg(m *ipv4.Message, how layer.Flags, alone bool) (err error) {
	m.N, m.NN = 0, 0
	var peer netip.AddrPort
	if m.Addr != nil {
		if peer, err = addrPort(m.Addr); err != nil {
			return e.refuse(err)
		}
	}
	var p []byte
	if len(m.Buffers) == 1 {
		p = m.Buffers[0]
	} else {
		buf := gathered.Get().(*[]byte)
		defer gathered.Put(buf)
		p = (*buf)[:0]
		for _, b := range m.Buffers {
			p = append(p, b...)
		}
		*buf = p
	}
	m.N, m.NN, err = e.writeControlled(p, m.OOB, peer, how, alone)
	return err
}

// writeControlled sends p as the control messages in oob say. alone says that no
// other message follows before the flush.
func (e *Endpoint) writeControlled(p, oob []byte, peer netip.AddrPort, how layer.Flags, alone bool) (n, oobn int, err error) {
	to := layer.Dest{Peer: peer}
	segment, err := e.control(&to, oob)
	if err != nil {
		return 0, 0, e.refuse(err)
	}
	if alone && (segment == 0 || len(p) <= segment) {
		how &^= layer.More // so that the kernel's refusal is returned
	}
	n = e.sendSegments(p, segment, to)
	for first := n == 0; first || n < len(p); first = false {
		part := p[n:]
		if segment > 0 && len(part) > segment {
			part = part[:segment]
		}
		if _, err := e.c.SendTo(part, to, how); err != nil {
			return n, 0, e.wrap("write", peer, err)
		}
		n += len(part)
	}
	return n, len(oob), nil
}
