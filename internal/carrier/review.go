//go:build linux

package carrier

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
)

// review holds the attachments against the host as it is now. It and all else in
// this file run in the selector's goroutine.
func (s *selector) review() {
	if s.noteLosses(); s.ended != nil || s.life.Err() != nil {
		return
	}
	if err := s.readAddresses(); err != nil && s.own == nil {
		s.update(func() { s.obstacle = err })
		return
	}
	s.chooseHome()
	for _, c := range s.candidates {
		switch {
		case c.held != nil:
			s.maintain(c)
		case s.wants(c) && (time.Now().After(c.retryAt) || s.b.host.Current(c.link) != c.failedOn):
			_ = s.attach(s.life, c, c.failure) // which notes its failure in c
		}
	}
}

func (s *selector) readAddresses() error {
	own, err := s.b.host.Addresses()
	if err == nil && own != s.own {
		s.update(func() { s.own = own })
	}
	return err
}

// wants reports whether the endpoint would attach to c unasked.
func (s *selector) wants(c *candidate) bool {
	switch {
	case s.b.opts.KernelOnly || s.in.socketShared.Load() || c.gone || c.lasting:
		return false
	case c == s.home:
		return s.obstacle == nil
	}
	return c.name != ""
}

// attach gives c an attachment. after is its last failure, unless the program asked
// for this try.
func (s *selector) attach(ctx context.Context, c *candidate, after error) error {
	link, o := s.b.host.Current(c.link), s.b.opts
	if _, err := fastpath.DeviceOf(s.b.host, link); err != nil {
		s.update(func() { c.failure, c.retryAt = err, time.Time{} })
		return err
	}
	lease, err := fastpath.Acquire(ctx, fastpath.Request{
		Host: s.b.host, Link: link, NoZeroCopy: o.NoZeroCopy, TrustZeroCopy: o.TrustZeroCopy,
		Queues: o.Queues, RxRing: o.RxRing, TxRing: o.TxRing, Endpoints: o.Endpoints, After: after,
		Generic: o.RequireXDP, Pin: o.Pin,
	})
	if err == nil {
		err = s.install(ctx, c, s.newAttachment(link, lease))
	}
	if err != nil && ctx.Err() == nil {
		s.update(func() {
			c.failure, c.failedOn, c.retryAt = err, link, time.Now().Add(retryInterval)
			c.lasting = c.lasting || !fastpath.MayHeal(err)
		})
	}
	return err
}

// install starts reading before it starts steering, and releases a after a failure.
func (s *selector) install(ctx context.Context, c *candidate, a *attachment) (err error) {
	s.update(func() {
		if err = ctx.Err(); s.last != nil || s.deaf {
			err = net.ErrClosed
		}
		if err == nil {
			err = a.readRings(s.in)
		}
		if err == nil {
			err = a.steer(s.b, s.own)
		}
		if err != nil {
			return
		}
		s.out.addRing(a.link, a.lease)
		*c = candidate{link: c.link, name: c.name, held: a}
		if !slices.Contains(s.candidates, c) {
			s.candidates = append(s.candidates, c)
		}
	})
	if err != nil {
		if detached := a.release(s.in, false); detached != nil {
			<-detached
		}
	}
	return err
}

// maintain follows new queues, addresses and MACs.
func (s *selector) maintain(c *candidate) {
	a := c.held
	failure := a.lease.TakeUpQueues()
	s.update(func() {
		if s.last != nil || s.deaf {
			return
		}
		c.retryAt = time.Time{}
		if err, steerErr := a.readRings(s.in), a.steer(s.b, s.own); failure != nil || err != nil || steerErr != nil {
			c.retryAt = time.Now()
		}
	})
}

// noteLosses retires the attachments whose interface or program is gone.
func (s *selector) noteLosses() {
	for _, c := range slices.Clone(s.candidates) {
		link := s.b.host.Current(c.link)
		switch {
		case c.gone:
			if successor, err := s.b.host.LinkByName(c.name); err == nil && s.candidateOn(successor) == nil {
				s.update(func() { *c = candidate{link: successor, name: c.name} })
			}
		case link.Life.Ended.Load():
			s.loseLink(c)
		case c.held != nil && c.held.lease.Detached():
			s.retire(c, errDetached(link))
			s.update(func() { c.lasting = true })
		}
	}
}

// loseLink goes on if the endpoint makes sense without c's interface, and fails it
// for good if not.
func (s *selector) loseLink(c *candidate) {
	why := errGone(c.link)
	err := advice.Add(syscall.ENODEV, why.Error()+": open a new endpoint")
	if s.ended == nil && !s.outlives(c) {
		s.update(func() { s.ended = err })
		s.out.end(err)
		for _, other := range s.candidates {
			s.retire(other, why)
		}
		s.in.end(err)
		s.cancel()
	}
	s.retire(c, why)
	s.update(func() {
		if c.gone, c.failure = true, why; c.name == "" {
			s.candidates = slices.DeleteFunc(s.candidates, func(other *candidate) bool { return other == c })
		}
		if c == s.home {
			s.obstacle = why
		}
	})
}

// outlives reports whether the endpoint has a use without c's interface.
func (s *selector) outlives(c *candidate) bool {
	a := s.b.addrs.Load()
	route, _ := s.b.host.Route(host.Flow{Dst: netip.AddrPortFrom(a.local.Addr().WithZone(""), 0), Link: a.scope})
	if a.scope == c.link.Index || !a.local.Addr().IsUnspecified() && route.Kind != syscall.RTN_LOCAL {
		return false
	}
	return s.b.named == nil || slices.ContainsFunc(s.candidates, func(other *candidate) bool { return !other.link.Life.Ended.Load() })
}

// retire moves c's traffic to the companion. What is queued still leaves, and what
// is unread is still read.
func (s *selector) retire(c *candidate, why error) {
	var a *attachment
	s.update(func() {
		if c.held != nil && s.last == nil {
			a, c.held, c.failure = c.held, nil, why
			a.unsteer()
		}
	})
	if a == nil {
		return
	}
	s.out.removeRing(a.link, fmt.Errorf("%w: %w", syscall.ENODEV, why))
	a.lease.Quiesce()
	a.release(s.in, true)
}
