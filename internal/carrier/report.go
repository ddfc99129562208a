//go:build linux

package carrier

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// report passes on an outcome. The queue's lock is held.
func (s *sender) report(o batch.Outcome) {
	if o.Err != nil {
		o.Err = s.explain(o)
		if s.lastFailure = o.Err; s.onFailure != nil {
			s.onFailure(o.Err)
		}
	}
	s.complete(cq.Entry{Seq: o.Seq, Err: o.Err, Peer: o.Peer}, o.Asked, o.Kernel)
}

// WatchFailures has fn called, with the send lock held, for each datagram that fails
// or is unconfirmed.
func (s *sender) WatchFailures(fn func(error)) {
	s.q.Lock()
	defer s.q.Unlock()
	s.onFailure = fn
}

func (s *sender) explain(o batch.Outcome) error {
	switch ring, ok := s.rings[o.Interface]; {
	case errors.Is(o.Err, syscall.ENODEV):
		// Events can be lost. Zero-copy drivers have other uses for the ring's errno.
		if ok && !o.Kernel && !ring.lease.ZeroCopy {
			s.b.host.End(ring.link)
		}
	case errors.Is(o.Err, errLinkDown), errors.Is(o.Err, cq.ErrAborted):
	case o.Kernel, errors.Is(o.Err, syscall.EBUSY):
		return s.blameLink(o.Err, o.Interface)
	}
	return o.Err
}

// blameLink adds ENETDOWN to a failure that came before the news of its cause.
func (s *sender) blameLink(err error, index int) error {
	s.b.host.Sync()
	if link, _ := s.b.host.Link(index); link != nil && !link.Carrier {
		return fmt.Errorf("%w (%w)", errLinkDown, err)
	}
	return err
}

func (s *sender) complete(e cq.Entry, asked, kernel bool) {
	switch {
	case s.b.opts.Report != nil:
		s.b.opts.Report(e, kernel)
	case asked:
		s.cq.Fulfil(e)
	default:
		s.cq.Push(e)
	}
}

// icmpErrors are what the network has sent back.
type icmpErrors struct {
	count   atomic.Uint64
	pending atomic.Pointer[error] // what a connected endpoint's next Read or Write returns
}

// take returns the pending error, once.
func (i *icmpErrors) take() error {
	if i.pending.Load() == nil {
		return nil
	}
	if err := i.pending.Swap(nil); err != nil {
		return *err
	}
	return nil
}

func (c *Conn) icmpError(e udp.ICMPError) {
	c.receiver.icmp.count.Add(1)
	if e.Errno == syscall.EMSGSIZE {
		c.host.NewPathMTU(e.Peer.Addr())
	}
	err := error(e.Errno)
	_, peer := c.Addrs()
	switch passing := !e.Hard && c.opts.SurviveOutages; {
	case passing && c.opts.Report != nil:
		err = PassingError{err}
	case !passing && peer.IsValid() && peer.Port() == e.Peer.Port() && peer.Addr().WithZone("") == e.Peer.Addr().WithZone(""):
		c.receiver.icmp.pending.Store(&err)
		c.wake()
	}
	c.complete(cq.Entry{Err: err, Peer: e.Peer}, false, true)
}
