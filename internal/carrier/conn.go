//go:build linux

package carrier

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
)

// Conn is the carrier that touches the network. It ties its parts together, and
// opens and ends them in order.
type Conn struct {
	*binding
	sender
	receiver
	selector

	stopICMP func()
	closing  atomic.Bool
	released sync.Once
}

var _ Base = (*Conn)(nil)

// Open binds, and connects if o has a peer, in the calling thread's namespace.
func Open(ctx context.Context, o Options) (*Conn, error) {
	b, err := bind(ctx, &o)
	if err != nil {
		return nil, adviseOnDescriptors(err)
	}
	c := &Conn{binding: b, stopICMP: func() {}}
	c.sender.init(b, &c.receiver.icmp)
	c.receiver.init(b, c.Flush)
	c.selector.init(b, &c.sender, &c.receiver)
	if err := c.open(ctx); err != nil {
		c.release(0)
		return nil, adviseOnDescriptors(err)
	}
	return c, nil
}

func (c *Conn) open(ctx context.Context) error {
	if err := c.sender.open(); err != nil {
		return err
	}
	if err := c.receiver.open(); err != nil {
		return err
	}
	stop, err := c.socket.WatchErrors(c.zone, c.icmpError, c.witnessed)
	if err != nil {
		return err
	}
	c.stopICMP = stop
	if c.opts.Adopt != nil {
		c.selector.startAside()
		return c.stopMerging()
	}
	if err := c.selector.start(ctx); err != nil {
		return err
	}
	c.awaitNextHop(ctx)
	return nil
}

// adviseOnDescriptors overrules the remedy of whichever step ran out of them.
func adviseOnDescriptors(err error) error {
	if errors.Is(err, syscall.EMFILE) {
		return advice.Add(syscall.EMFILE, "close some, or raise `ulimit -n`")
	}
	return err
}

func (c *Conn) Connect(ctx context.Context, peer netip.AddrPort) error {
	if err := c.sender.connect(ctx, peer); err != nil {
		return err
	}
	c.selector.readdress()
	c.awaitNextHop(ctx)
	return nil
}

var errNotFramed = advice.Add(syscall.EINVAL, "Commit needs Config.Framed at both ends")

func (c *Conn) Commit(uint64) error { return errNotFramed }

func (c *Conn) Stats() Stats {
	c.q.Lock()
	out := c.q.Stats()
	c.q.Unlock()
	s := Stats{
		Accepted: out.Accepted, Transmitted: out.Transmitted, Failed: out.Failed, Unconfirmed: out.Unconfirmed,
		KernelSent: out.KernelSent, Kicks: out.Kicks,
		Invalid: c.invalid.Load(), ICMPErrors: c.receiver.icmp.count.Load(), Overruns: c.cq.Overruns(),
	}
	s.Received, s.KernelReceived = c.received()
	s.Dropped = s.Invalid + c.forfeited.Load() + c.socket.Dropped() + c.ringDrops()
	return s
}
