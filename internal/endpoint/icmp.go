package endpoint

import (
	"net/netip"
	"sync/atomic"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/layer"
	"github.com/xdpfab/xdpfab/internal/packet"
)

// icmpErrors are what the network has sent back.
type icmpErrors struct {
	count   atomic.Uint64
	pending atomic.Uintptr // the errno that a connected endpoint's next Read or Write returns
}

// take returns the pending error, once.
func (i *icmpErrors) take() error {
	if i.pending.Load() == 0 {
		return nil
	}
	if errno := i.pending.Swap(0); errno != 0 {
		return syscall.Errno(errno)
	}
	return nil
}

// ICMP takes an error about a datagram to peer. One that is not hard may pass by itself,
// and so fails no call. The Socket calls it, with or without the queue's lock.
func (c *Conn) ICMP(peer netip.AddrPort, errno syscall.Errno, hard bool) {
	c.receiver.icmp.count.Add(1)
	err := error(errno)
	if !hard && c.opts.Report != nil {
		err = layer.PassingError{Err: errno}
	}
	if _, own := c.Addrs(); hard && packet.Bare(own) == packet.Bare(peer) {
		c.receiver.icmp.pending.Store(uintptr(errno))
		defer c.Wake()
	}
	c.complete(cq.Entry{Err: err, Peer: peer}, false, true) // second, so that its reader finds the error pending
}

// TakeICMP returns, once, the error that a socket's Write would fail with now.
func (c *Conn) TakeICMP() error { return c.receiver.icmp.take() }

// Interrupted reports whether TakeICMP would return an error.
func (c *Conn) Interrupted() bool { return c.receiver.icmp.pending.Load() != 0 }
