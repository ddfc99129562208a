package transport

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

// Calls are the methods by which a program uses its socket or endpoint.
type Calls string

// The calls. An endpoint's default is SendBatch and Recv, with SendMsg for replies.
const (
	ReadWrite Calls = "Read and Write"
	FromTo    Calls = "ReadFrom and WriteTo" // only to answer
	Msg       Calls = "ReadMsgUDP and WriteMsgUDP"
	Batch     Calls = "ReadBatch and WriteBatch"
	Segment   Calls = "UDP_SEGMENT and ReadBatch" // only for a stream of one size
	Send      Calls = "Recv and Send"             // only on an endpoint
	Post      Calls = "Recv and Post"             // only on an endpoint
)

// socket is what net.UDPConn and an endpoint have in common.
type socket interface {
	net.Conn
	net.PacketConn
	syscall.Conn
	ReadMsgUDPAddrPort(p, oob []byte) (n, oobn, flags int, from netip.AddrPort, err error)
	WriteMsgUDPAddrPort(p, oob []byte, to netip.AddrPort) (n, oobn int, err error)
}

// batcher is what ipv4.PacketConn and an endpoint have in common.
type batcher interface {
	ReadBatch(ms []ipv4.Message, flags int) (int, error)
	WriteBatch(ms []ipv4.Message, flags int) (int, error)
}

// withCalls makes c move its messages by o.Calls, so that a socket and an endpoint
// run the same code. It closes c if it fails.
func withCalls(c Conn, s socket, b batcher, o Options) (Conn, error) {
	single := singles{Conn: c, socket: s, buf: make([]byte, o.Size+1)}
	var err error
	switch o.Calls {
	case ReadWrite:
		return &single, nil
	case FromTo:
		return &fromTo{single}, nil
	case Batch:
		return newBatches(c, b, o, callBatch), nil
	case Segment:
		const quicBatch = 8 // as quic-go reads
		return &segmented{newBatches(c, b, o, quicBatch), s, segmentMessage(o.Size)}, nil
	case Msg:
		if err = askForPacketInfo(s); err == nil {
			return &msgs{single, make([]byte, 128), o.Peer.IsValid()}, nil
		}
	default:
		err = fmt.Errorf("a socket has no calls %q", o.Calls)
	}
	_ = c.Close()
	return nil, err
}

type singles struct {
	Conn
	socket socket
	buf    []byte
}

func (c *singles) Send(messages [][]byte) error {
	for _, p := range messages {
		if _, err := c.socket.Write(p); err != nil {
			return err
		}
	}
	return nil
}

func (c *singles) Recv(fn func([]byte)) error {
	n, err := c.socket.Read(c.buf)
	if err == nil {
		fn(c.buf[:n])
	}
	return err
}

type fromTo struct{ singles }

func (c *fromTo) Echo() error {
	n, peer, err := c.socket.ReadFrom(c.buf)
	if err == nil {
		_, err = c.socket.WriteTo(c.buf[:n], peer)
	}
	return err
}

// msgs answers from the address that was asked, as a wildcard server must.
type msgs struct {
	singles
	oob   []byte
	dials bool
}

func askForPacketInfo(s socket) error {
	raw, err := s.SyscallConn()
	if err != nil {
		return err
	}
	var inner error
	err = raw.Control(func(fd uintptr) { inner = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_PKTINFO, 1) })
	return cmp.Or(err, inner)
}

func (c *msgs) Send(messages [][]byte) error {
	if !c.dials { // net.UDPConn does not know that Connect has given it a peer
		return c.singles.Send(messages)
	}
	for _, p := range messages {
		if _, _, err := c.socket.WriteMsgUDPAddrPort(p, nil, netip.AddrPort{}); err != nil {
			return err
		}
	}
	return nil
}

func (c *msgs) Recv(fn func([]byte)) error {
	n, _, _, _, err := c.socket.ReadMsgUDPAddrPort(c.buf, c.oob)
	if err == nil {
		fn(c.buf[:n])
	}
	return err
}

func (c *msgs) Echo() error {
	n, oobn, _, peer, err := c.socket.ReadMsgUDPAddrPort(c.buf, c.oob)
	if err == nil {
		_, _, err = c.socket.WriteMsgUDPAddrPort(c.buf[:n], c.oob[:oobn], peer)
	}
	return err
}

type batches struct {
	Conn
	batcher batcher
	in, out []ipv4.Message
}

func newBatches(c Conn, b batcher, o Options, reads int) *batches {
	in := make([]ipv4.Message, reads)
	for i := range in {
		in[i].Buffers = [][]byte{make([]byte, o.Size+1)}
	}
	out := make([]ipv4.Message, max(reads, o.Batch))
	for i := range out {
		out[i].Buffers = make([][]byte, 1)
	}
	return &batches{c, b, in, out}
}

func (c *batches) Send(messages [][]byte) error {
	for i, p := range messages {
		c.out[i].Buffers[0] = p
	}
	return c.write(c.out[:len(messages)])
}

func (c *batches) write(ms []ipv4.Message) error {
	for len(ms) > 0 {
		n, err := c.batcher.WriteBatch(ms, 0)
		if err != nil {
			return err
		}
		ms = ms[n:]
	}
	return nil
}

func (c *batches) Recv(fn func([]byte)) error {
	n, err := c.batcher.ReadBatch(c.in, 0)
	for i := range n {
		fn(c.in[i].Buffers[0][:c.in[i].N])
	}
	return err
}

func (c *batches) Echo() error {
	n, err := c.batcher.ReadBatch(c.in, 0)
	if err != nil {
		return err
	}
	for i := range n {
		c.out[i].Buffers[0] = c.in[i].Buffers[0][:c.in[i].N]
		c.out[i].Addr = c.in[i].Addr
	}
	return c.write(c.out[:n])
}

// segmented hands each Send to the socket as one buffer, as QUIC stacks do.
type segmented struct {
	*batches
	socket socket
	oob    []byte
}

func segmentMessage(size int) []byte {
	oob := make([]byte, unix.CmsgSpace(2))
	header := (*unix.Cmsghdr)(unsafe.Pointer(&oob[0]))
	header.Level, header.Type = unix.SOL_UDP, unix.UDP_SEGMENT
	header.SetLen(unix.CmsgLen(2))
	binary.NativeEndian.PutUint16(oob[unix.CmsgLen(0):], uint16(size))
	return oob
}

func (c *segmented) Send(messages [][]byte) error {
	if len(messages) == 1 {
		return c.batches.Send(messages)
	}
	whole := messages[0][:len(messages)*len(messages[0])]
	_, _, err := c.socket.WriteMsgUDPAddrPort(whole, c.oob, netip.AddrPort{})
	return err
}
