//go:build linux

package carrier

import (
	"context"
	"errors"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/fastpath"
)

// review holds the attachments against the host as it is now. It and all else in
// this file run in the selector's goroutine.
func (s *selector) review() {
	s.out.q.Lock()
	s.out.noteOutages()
	s.out.q.Unlock()
	s.followFirewall()
	if s.noteLosses(); s.ended != nil || s.life.Err() != nil {
		return
	}
	if err := s.readAddresses(); err != nil && s.own == nil {
		s.update(func() { s.obstacle = err })
		return
	}
	s.chooseHome()
	// The home may be a new link with the index of one that has ended meanwhile. Rings
	// are known by index, so the old one has to go before the new one comes.
	if s.noteLosses(); s.ended != nil {
		return
	}
	for _, c := range s.candidates {
		switch {
		case c.held != nil:
			s.maintain(c)
		case s.wants(c) && (time.Now().After(c.retryAt) || !isTaken(c.failure) && s.b.host.Current(c.link) != c.failedOn) && !s.stillTaken(c):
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
	if err := s.inspect(c); err != nil {
		return err
	}
	if isTaken(after) {
		after = nil // nothing but another try tells that it is free
	}
	lease, err := fastpath.Acquire(ctx, fastpath.Request{
		Host: s.b.host, Link: link, NoZeroCopy: o.NoZeroCopy, TrustZeroCopy: o.TrustZeroCopy,
		Queues: o.Queues, RxRing: o.RxRing, TxRing: o.TxRing, Endpoints: o.Endpoints, After: after,
		Generic: o.RequireXDP, Pin: o.Pin,
	})
	if err == nil {
		_ = s.readAddresses() // attaching takes long, and a new IPv6 address gets its route late
		err = s.install(ctx, c, s.newAttachment(link, lease))
	}
	if err != nil && ctx.Err() == nil {
		s.update(func() {
			c.failure, c.failedOn, c.retryAt = err, link, time.Now().Add(retryInterval)
			if isTaken(err) && (o.Adopt != nil || s.b.shared != nil) {
				c.retryAt = time.Now().Add(lookPause)
				if errors.Is(err, fastpath.ErrQueueTaken) { // which only attaching shows, and that can reset the link
					c.patience = max(2*c.patience, queuePatience)
					c.retryAt = time.Now().Add(c.patience)
				}
			} else {
				c.lasting = c.lasting || !fastpath.MayHeal(err)
			}
		})
	}
	return err
}

// A successor looks every lookPause whether the interface is free.
// After finding a queue taken it waits queuePatience, and twice as long each time.
const lookPause, queuePatience = 50 * time.Millisecond, 30 * time.Second

func isTaken(err error) bool { return errors.Is(err, syscall.EBUSY) || errors.Is(err, syscall.EEXIST) }

// stillTaken spares a successor the cost of a try while another process's program is there.
func (s *selector) stillTaken(c *candidate) bool {
	if !isTaken(c.failure) || s.b.opts.Pin != "" || !fastpath.Occupied(s.life, s.b.host, c.link) {
		return false
	}
	s.update(func() { c.retryAt = time.Now().Add(lookPause) })
	return true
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
			err = s.bar(c)
		}
		if err == nil {
			err = a.steer(s.b, s.own, s.wall.gate != nil)
			c.lasting = err != nil // another try would attach again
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
	_ = s.inspect(c) // steer heeds what it finds
	failure := a.lease.TakeUpQueues()
	s.update(func() {
		if c.retryAt = (time.Time{}); s.last != nil {
			return
		}
		if s.deaf {
			_ = s.steer(c)
			return
		}
		if err, steerErr := a.readRings(s.in), s.steer(c); failure != nil || err != nil || steerErr != nil {
			c.retryAt = time.Now().Add(retryInterval)
		}
	})
}

// steer brings c's attachment in line with the socket and the firewall. It needs s.mu.
func (s *selector) steer(c *candidate) error {
	a := c.held
	if barred := s.bar(c) != nil; barred != a.barred {
		a.barred = barred
		s.out.useRing(a.link, !barred)
	}
	if a.barred || s.deaf {
		a.unsteer()
		return nil
	}
	return a.steer(s.b, s.own, s.wall.gate != nil)
}
