// Package fallback carries an endpoint's datagrams on a plain net.UDPConn. It serves
// on other systems than Linux, and on a Linux whose host cannot be read.
//
// Package net has no call that never waits. So one goroutine writes what the sender
// has flushed, and another reads ahead for the receiver.
package fallback

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/carrier"
	"github.com/xdpfab/xdpfab/internal/cq"
)

// abortWait is how long Abort lets datagrams leave that were flushed before it.
const abortWait = 50 * time.Millisecond

// Conn is a carrier.Base without a fast path.
type Conn struct {
	*socket
	sender
	receiver

	why      error // there is no fast path
	released sync.Once
	done     chan struct{}
}

// Open is carrier.Open for a host that has no fast path, for the reason why.
func Open(o carrier.Options, why error) (carrier.Base, error) {
	if o.RequireXDP && o.Adopt == nil {
		return nil, fmt.Errorf("%w, or use PathAuto", why)
	}
	s, err := openSocket(&o)
	if err != nil {
		return nil, err
	}
	c, icmp := &Conn{socket: s, why: why, done: make(chan struct{})}, new(icmpErrors)
	icmp.report = c.icmpError
	c.sender.init(s, icmp)
	c.receiver.init(s, icmp, c.Flush)
	go c.writeFlushed()
	go c.readAhead()
	return c, nil
}

// icmpErrors are what the network has sent back. A plain socket hears of them only
// while it is connected, as the failure of a read or a write.
type icmpErrors struct {
	report  func(syscall.Errno)
	count   atomic.Uint64
	pending atomic.Uintptr // the errno that the next Read or Write returns
}

// take returns the pending error, once.
func (i *icmpErrors) take() error {
	if errno := i.pending.Swap(0); errno != 0 {
		return syscall.Errno(errno)
	}
	return nil
}

func (c *Conn) icmpError(errno syscall.Errno) {
	if errno == syscall.EMSGSIZE {
		c.readAddrs()
	}
	_, peer := c.Addrs()
	c.sender.icmp.count.Add(1)
	c.sender.icmp.pending.Store(uintptr(errno))
	c.receiver.wake()
	c.sender.mu.Lock()
	defer c.sender.mu.Unlock()
	c.complete(cq.Entry{Err: errno, Peer: peer}, false)
}

func (c *Conn) Close(linger time.Duration) error {
	if !c.beginClose() {
		return net.ErrClosed
	}
	err := c.drainWithin(linger, true)
	c.release()
	return err
}

// Abort also cuts short a Close that lingers.
func (c *Conn) Abort() error {
	first := c.beginClose()
	if first {
		_ = c.drainWithin(abortWait, false) // the completions say what is left
	}
	if c.release(); !first {
		return net.ErrClosed
	}
	return nil
}

func (c *Conn) beginClose() bool {
	c.receiver.shut()
	return c.sender.shut()
}

func (c *Conn) release() {
	c.released.Do(func() {
		_ = c.conn.Close()
		c.sender.abort()
		<-c.receiver.stopped
		c.cq.Close()
		close(c.done)
	})
}

func (c *Conn) Info() carrier.Info {
	info := carrier.Info{Reason: c.why.Error(), Interface: c.addrs.Load().link, MaxPayload: c.PayloadLimit(netip.AddrPort{})}
	if c.opts.KernelOnly {
		info.Reason = "Config.Path is PathKernel"
	}
	return info
}

func (c *Conn) Stats() carrier.Stats {
	c.sender.mu.Lock()
	s := c.stats
	c.sender.mu.Unlock()
	c.receiver.mu.Lock()
	s.Received, s.Dropped = c.received, c.forfeited
	c.receiver.mu.Unlock()
	s.KernelSent, s.KernelReceived, s.ICMPErrors, s.Overruns = s.Transmitted, s.Received, c.sender.icmp.count.Load(), c.cq.Overruns()
	return s
}

// AwaitChange looks at intervals, as only a Connect or a path MTU changes Info.
func (c *Conn) AwaitChange(ctx context.Context, differs func() bool) error {
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	for !differs() {
		select {
		case <-tick.C:
		case <-c.done:
			return net.ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (c *Conn) Attach(context.Context, string) error { return c.why }

func (c *Conn) Attachments() []carrier.Info { return nil }

func (c *Conn) Commit(uint64) error {
	return advice.Add(syscall.EINVAL, "Commit needs Config.Framed at both ends")
}

func (c *Conn) File() (*os.File, error) {
	file, err := c.conn.File()
	return file, bare(err)
}

// bare takes off the *net.OpError, which the endpoint adds.
func bare(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}
