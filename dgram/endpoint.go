package dgram

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/layer"
)

// Endpoint is a UDP socket on AF_XDP or, failing that, on the kernel.
//
// It is safe for concurrent use. Errors are *net.OpError, and errors.Is finds
// the errno, net.ErrClosed or os.ErrDeadlineExceeded inside. Deadlines
// interrupt blocked calls. An endpoint belongs to the network namespace of the
// thread that opened it. Release it with Close or Abort.
type Endpoint struct {
	c       layer.Layer
	base    layer.Base
	socket  layer.Descriptor // base, unless it is none or the endpoint is framed
	replier layer.Replier    // c's, as is reader
	reader  layer.Reader
	network string
	unused  string // Config.unused
	linger  time.Duration
	header  int         // what framing takes of each packet
	levels  Flags       // the completion levels that it offers
	closed  atomic.Bool // for an empty Read, which reaches no layer
}

var (
	_ net.Conn       = (*Endpoint)(nil)
	_ net.PacketConn = (*Endpoint)(nil)
	_ syscall.Conn   = (*Endpoint)(nil)
)

// stack makes top the layer that the endpoint's calls go to.
func (e *Endpoint) stack(top layer.Layer) *Endpoint {
	e.c = top
	e.replier, e.reader = layer.ReplierOf(top), layer.ReaderOf(top)
	if e.header == 0 {
		e.socket, _ = e.base.(layer.Descriptor)
	}
	return e
}

// Connect fixes the peer of an unconnected endpoint, which takes in nothing
// from others from then on. A second Connect gives EISCONN.
func (e *Endpoint) Connect(ctx context.Context, peer netip.AddrPort) error {
	return e.wrap("connect", peer, e.c.Connect(ctx, peer))
}

// CloseWrite flushes and waits, within the write deadline, until every accepted
// datagram has its outcome. It fails if one that it waited for failed. Later
// sends get EPIPE; receiving goes on. A framed peer reads io.EOF.
func (e *Endpoint) CloseWrite() error { return e.fail("close", e.c.CloseWrite()) }

// Close is CloseWrite, within Config.Linger, and then release, which happens
// even if it returns an error. Completions stay readable.
func (e *Endpoint) Close() error {
	e.closed.Store(true)
	return e.fail("close", e.c.Close(e.linger))
}

// Abort releases the endpoint at once. What is still queued completes with
// ErrAborted. Completions stay readable.
//
// An interface's last endpoint waits up to 100 ms for the program to be detached.
func (e *Endpoint) Abort() error {
	e.closed.Store(true)
	return e.fail("close", e.c.Abort())
}

// LocalAddr returns the bound address, a *net.UDPAddr.
func (e *Endpoint) LocalAddr() net.Addr {
	local, _ := e.c.Addrs()
	return udpAddr(local)
}

// RemoteAddr returns the peer, a *net.UDPAddr, or nil if there is none.
func (e *Endpoint) RemoteAddr() net.Addr {
	_, peer := e.c.Addrs()
	return udpAddr(peer)
}

// SetDeadline sets the read and the write deadline.
func (e *Endpoint) SetDeadline(t time.Time) error {
	if err := e.SetReadDeadline(t); err != nil {
		return err
	}
	return e.SetWriteDeadline(t)
}

// SetReadDeadline bounds Recv and every Read, also those now blocked.
func (e *Endpoint) SetReadDeadline(t time.Time) error { return e.fail("set", e.c.SetReadDeadline(t)) }

// SetWriteDeadline bounds every Send and Write, and CloseWrite, also those now
// blocked.
func (e *Endpoint) SetWriteDeadline(t time.Time) error { return e.fail("set", e.c.SetWriteDeadline(t)) }

// Stats returns the counters. They stay readable after Close.
func (e *Endpoint) Stats() Stats { return Stats(e.c.Stats()) }

func (e *Endpoint) fail(op string, err error) error { return e.wrap(op, netip.AddrPort{}, err) }

// wrap dresses err as package net would. The zero addr stands for the peer.
func (e *Endpoint) wrap(op string, addr netip.AddrPort, err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	local, peer := e.c.Addrs()
	if !addr.IsValid() {
		addr = peer
	}
	if !addr.IsValid() {
		local, addr = addr, local
	}
	return &net.OpError{Op: op, Net: e.network, Source: udpAddr(local), Addr: udpAddr(addr), Err: withNetTypes(op, addr, err)}
}

func udpAddr(a netip.AddrPort) net.Addr {
	if !a.IsValid() {
		return nil
	}
	return net.UDPAddrFromAddrPort(a)
}
