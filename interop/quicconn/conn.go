// Package quicconn gives quic-go its fast path on an endpoint: batched reads,
// segmented writes, ECN and path-MTU discovery.
//
//	e, err := dgram.Listen("udp", "198.18.0.2:443")
//	…
//	transport := &quic.Transport{Conn: quicconn.New(e)}
package quicconn

import (
	"cmp"
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/net/ipv4"

	"github.com/xdpfab/xdpfab/dgram"
)

// Conn is a quic.OOBCapablePacketConn.
//
// quic-go ends a connection on any error from a read or a write. So Conn gives
// it what an unconnected kernel socket would: ICMP errors and a full device
// queue are loss, which QUIC repairs. The endpoint's Stats still count them.
type Conn struct {
	net.PacketConn
	e *dgram.Endpoint
}

// New wraps an endpoint from Listen or Dial. Closing either closes both.
func New(e *dgram.Endpoint) *Conn { return &Conn{PacketConn: e, e: e} }

// SyscallConn returns the endpoint's kernel UDP socket, for its options. Reading
// or writing that socket would bypass the fast path, so only Control works.
func (c *Conn) SyscallConn() (syscall.RawConn, error) { return controlOnly{c.e}, nil }

type controlOnly struct{ e *dgram.Endpoint }

func (c controlOnly) Control(fn func(fd uintptr)) error { return c.e.Control(fn) }

var errBypass = errors.New("quicconn: the descriptor does not carry the fast path's datagrams: use the Conn's own reads and writes")

func (controlOnly) Read(func(uintptr) bool) error  { return errBypass }
func (controlOnly) Write(func(uintptr) bool) error { return errBypass }

// SetReadBuffer sizes the kernel socket's receive buffer. The fast path's is
// dgram.Config.RxRing.
func (c *Conn) SetReadBuffer(bytes int) error { return c.setOption(syscall.SO_RCVBUF, bytes) }

// SetWriteBuffer sizes the kernel socket's send buffer. The fast path's is
// dgram.Config.TxRing.
func (c *Conn) SetWriteBuffer(bytes int) error { return c.setOption(syscall.SO_SNDBUF, bytes) }

func (c *Conn) setOption(name, value int) error {
	var refused error
	err := c.e.Control(func(fd uintptr) { refused = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, name, value) })
	return cmp.Or(err, os.NewSyscallError("setsockopt", refused))
}

// ReadBatch is [dgram.Endpoint.ReadBatch], but waits on after an ICMP error.
func (c *Conn) ReadBatch(ms []ipv4.Message, flags int) (int, error) {
	for {
		if n, err := c.e.ReadBatch(ms, flags); !dgram.IsICMP(err) {
			return n, err
		}
	}
}

// ReadMsgUDP is ReadBatch for one datagram.
func (c *Conn) ReadMsgUDP(b, oob []byte) (n, oobn, flags int, addr *net.UDPAddr, err error) {
	ms := [1]ipv4.Message{{Buffers: [][]byte{b}, OOB: oob}}
	if _, err := c.ReadBatch(ms[:], 0); err != nil {
		return 0, 0, 0, nil, err
	}
	return ms[0].N, ms[0].NN, ms[0].Flags, ms[0].Addr.(*net.UDPAddr), nil
}

// WriteMsgUDP is [dgram.Endpoint.WriteBatch] for one message. With UDP_SEGMENT
// in oob, its datagrams leave as one batch.
func (c *Conn) WriteMsgUDP(b, oob []byte, addr *net.UDPAddr) (n, oobn int, err error) {
	bufs := [1][]byte{b}
	ms := [1]ipv4.Message{{Buffers: bufs[:], OOB: oob}}
	if addr != nil {
		ms[0].Addr = addr
	}
	_, err = c.e.WriteBatch(ms[:], 0)
	if dgram.IsICMP(err) && c.e.RemoteAddr() != nil {
		// A pending ICMP error fails one write; a fault of this host's fails the next too.
		bufs[0] = b[ms[0].N:]
		_, err = c.e.WriteBatch(ms[:], 0)
	}
	if err == nil || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOBUFS) || errors.Is(err, syscall.EAGAIN) {
		return len(b), len(oob), nil
	}
	return 0, 0, err
}
