//go:build linux

package attach

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/fastpath"
)

const (
	// retryInterval separates tries for the fast path where no event would tell that the
	// obstacle is gone.
	retryInterval = 2 * time.Second
	// An interface that another process had is taken once it has been free for freeFor,
	// so as not to rob a service that is restarting. A successor takes it at once, and so
	// looks more often.
	freeFor, takenLook, successorLook = 10 * time.Second, time.Second, 50 * time.Millisecond
	// queuePatience follows the finding of a queue taken, and doubles each time. Only
	// attaching shows that, which can reset the link.
	queuePatience = 30 * time.Second
)

// review brings each slot to the state that decide gives it. It and all that it calls
// run in the supervisor's goroutine.
func (s *supervisor) review(sh *shift) {
	s.core.Rearrange(func(*batch.Queue) {}) // which fails what is queued for a link that was down
	s.followFirewall(sh)
	s.readAddresses(sh)
	s.update(func() {
		f := s.facts(nil)
		if link := s.findHome(f, s.own); link != nil && (s.home == nil || s.home.link.Life != link.Life) {
			s.home = s.addSlot(link)
		}
		if s.home != nil && s.earns() && s.home.busyAt.IsZero() { // the meter's finding is about the home
			s.home.busyAt = sh.looks.busyAt
		}
	})
	// Rings are known by index, so those of a link that has ended go before those of a
	// new link with its index come.
	for _, sl := range slices.Clone(s.slots) {
		s.giveUp(sh, sl)
	}
	s.update(func() { s.followMembers(sh) })
	for _, sl := range s.slots {
		if sl.held != nil {
			s.maintain(sh, sl)
			continue
		}
		if sl.shaping != "" {
			_ = s.inspect(sh, sl) // attach has its error
		}
		if s.judge(sl).state == attaching && !s.stillTaken(sh, sl) {
			_ = s.attach(sh.life, sh, sl, sl.failure) // which notes its failure in sl
		}
	}
}

func (s *supervisor) readAddresses(sh *shift) {
	// Without them the endpoint has no home, or keeps what it had, until the next review.
	if own, err := sh.host.Addresses(); err == nil && own != s.own {
		s.update(func() { s.own = own })
	}
}

func (s *supervisor) judge(sl *slot) verdict {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last != nil {
		return verdict{state: blocked, why: net.ErrClosed}
	}
	return decide(s.facts(sl))
}

// nextRetry returns when a verdict changes by itself, or the zero time.
func (s *supervisor) nextRetry() (at time.Time) {
	for _, sl := range s.slots {
		if sl.failure != nil || sl.held != nil && sl.held.troubled() {
			v := s.judge(sl)
			if v.state == attaching { // the pause has run out since the last review
				v.retryAt = sl.retryAt
			}
			at = earlier(at, v.retryAt)
		}
		if sl.held != nil {
			at = earlier(at, sl.retryAt)
		}
	}
	return at
}

// giveUp retires rings that a slot is not to keep, and follows a deleted interface.
func (s *supervisor) giveUp(sh *shift, sl *slot) {
	if sl.held != nil {
		if v := s.judge(sl); v.state < barred {
			s.retire(sl, v.why)
		}
	}
	if !sl.link.Life.Ended.Load() || sl.held != nil || sl.bond != nil {
		return
	}
	if sl.name == "" {
		s.update(func() { s.slots = slices.DeleteFunc(s.slots, func(other *slot) bool { return other == sl }) })
		return
	}
	successor, err := sh.host.LinkByName(sl.name)
	if err != nil || s.slotOn(successor) != nil && s.slotOn(successor).name != "" {
		return
	}
	if named := s.socket.Named(); named != nil && named.Life == sl.link.Life {
		s.socket.MoveTo(successor)
	}
	s.update(func() {
		next := s.addSlot(successor)
		next.name = sl.name
		s.slots = slices.DeleteFunc(s.slots, func(other *slot) bool { return other == sl })
		if s.home == sl {
			s.home = next
		}
	})
}

// retire moves a slot's traffic to the socket. What is queued still leaves, and what is
// unread is still read.
func (s *supervisor) retire(sl *slot, why error) {
	var a *attachment
	s.update(func() {
		a, sl.held = sl.held, nil
		a.setSending(false)
		a.unsteer()
		switch {
		case a.lease.Detached():
			sl.failure, sl.retryAt = why, time.Time{}
		case a.lease.Displaced():
			sl.fail(why, a.shift.host.Current(sl.device()), retryInterval)
		}
	})
	if a != nil {
		a.removeTX(fmt.Errorf("%w: %w", syscall.ENODEV, why))
		a.lease.Quiesce()
		a.release(true)
	}
}

func (s *supervisor) request() fastpath.Request {
	o := &s.opts
	return fastpath.Request{
		NoZeroCopy: o.NoZeroCopy, TrustZeroCopy: o.TrustZeroCopy, Generic: o.RequireXDP, Pin: o.Pin, BusyPoll: o.BusyPoll,
		Queues: o.Queues, RxRing: o.RxRing, TxRing: o.TxRing, Endpoints: o.Endpoints, Yields: !o.RequireXDP && o.Pin == "",
	}
}

// attach gives a slot rings. after is its last failure, unless the program asked for
// this try.
func (s *supervisor) attach(ctx context.Context, sh *shift, sl *slot, after error) error {
	device := sh.host.Current(sl.device())
	err := s.inspect(sh, sl)
	if err == nil {
		if v := s.judge(sl); v.state != attaching { // for what inspect has found
			return v.why
		}
		r := s.request()
		r.Host, r.Link = sh.host, sh.host.Current(sl.link)
		if sl.member != nil {
			r.Member = device
		}
		r.Earned, r.Rate = !s.asked(sl), max(sl.head().rate, busyRate)
		r.Merged, r.BySocket = &s.socket.Merged, s.bySocket
		if !isTaken(after) { // nothing but another try tells that it is free
			r.After = after
		}
		err = s.acquire(ctx, sh, sl, r)
	}
	if err != nil && ctx.Err() == nil {
		s.update(func() { sl.fail(err, device, s.pauseAfter(sl, err)) })
	}
	return err
}

func (s *supervisor) bySocket() (read, dropped uint64) {
	_, read = s.core.Received()
	return read, s.socket.Dropped()
}

func (s *supervisor) acquire(ctx context.Context, sh *shift, sl *slot, r fastpath.Request) error {
	lease, err := fastpath.Acquire(ctx, r)
	if err != nil {
		return err
	}
	s.readAddresses(sh) // attaching takes long, and a new IPv6 address gets its route late
	a := s.newAttachment(sh, sl, lease)
	a.watchRivals()
	err = net.ErrClosed
	s.update(func() {
		if err = s.install(ctx, sl, a); err != nil {
			sl.held = nil
		}
	})
	if err != nil {
		a.removeTX(err)
		if detached := a.release(false); detached != nil {
			<-detached
		}
	}
	return err
}

// install starts reading before it starts steering.
func (s *supervisor) install(ctx context.Context, sl *slot, a *attachment) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case s.deaf:
		return errDeaf
	case s.own == nil:
		return advice.Add(syscall.EAGAIN, "the host's addresses cannot be read: see `ip address`")
	}
	if err := a.readRings(); err != nil {
		return err
	}
	if err := a.addTX(); err != nil {
		return err
	}
	sl.held = a
	sl.history = history{busyAt: sl.busyAt, rate: sl.rate, shaping: sl.shaping}
	s.steer(sl)
	return nil
}

func (s *supervisor) successor() bool { return s.opts.Adopt != nil || s.socket.Port != nil }

// pauseAfter returns the time until the next try, or 0 for none.
func (s *supervisor) pauseAfter(sl *slot, err error) time.Duration {
	switch {
	case errors.Is(err, fastpath.ErrQueueTaken):
		sl.patience = max(2*sl.patience, queuePatience)
		return sl.patience
	case isTaken(err) && s.successor():
		return successorLook
	case isTaken(err) && s.opts.Pin != "": // only a try shows whether the pins have an owner
		return freeFor
	case isTaken(err):
		return takenLook
	case errors.Is(err, syscall.ENOMEM): // the try may have reset the link
		sl.patience = max(2*sl.patience, retryInterval)
		return sl.patience
	case fastpath.MayHeal(err):
		return retryInterval
	}
	return 0
}

// stillTaken spares the cost of a try while another process's program is there, or has
// been of late.
func (s *supervisor) stillTaken(sh *shift, sl *slot) (taken bool) {
	if !isTaken(sl.failure) || errors.Is(sl.failure, fastpath.ErrQueueTaken) || s.opts.Pin != "" {
		return false
	}
	occupied := fastpath.Occupied(sh.life, sh.host, sl.link, sl.member)
	s.update(func() {
		if occupied {
			sl.freeFrom = time.Time{}
		} else if sl.freeFrom.IsZero() {
			sl.freeFrom = time.Now()
		}
		taken = occupied || !s.successor() && time.Since(sl.freeFrom) < freeFor
		if taken {
			sl.retryAt = time.Now().Add(s.pauseAfter(sl, sl.failure))
		} else {
			sl.freeFrom = time.Time{}
		}
	})
	return taken
}

// maintain follows new queues, addresses and MACs.
func (s *supervisor) maintain(sh *shift, sl *slot) {
	_ = s.inspect(sh, sl) // the firewall is open since the attach
	err := sl.held.lease.TakeUpQueues()
	s.update(func() {
		if !s.deaf {
			err = errors.Join(err, sl.held.readRings())
		}
		s.steer(sl)
		sl.retryAt = time.Time{}
		if err != nil {
			sl.retryAt = time.Now().Add(retryInterval)
		}
	})
}

// steer puts a slot's rings to the use that decide allows. It needs s.mu.
func (s *supervisor) steer(sl *slot) {
	f := s.facts(sl)
	s.enforce(sl.held, f.wall.port)
	state := decide(f).state
	sl.held.setSending(state >= sending)
	if state < impeded {
		sl.held.unsteer()
	} else if sl.held.steer(f) {
		s.recent = newRecent(s.core)
	}
}

func (s *supervisor) steerAll() {
	for _, sl := range s.slots {
		if sl.held != nil && s.last == nil {
			s.steer(sl)
		}
	}
}

// readdress follows a change of the socket: its peer, its groups or its options. Once
// it returns, the rings take in nothing that the socket would not.
func (s *supervisor) readdress() {
	s.update(func() {
		s.wall.policyRead = false
		s.steerAll()
	})
	if sh := s.shift.Load(); sh != nil {
		go sh.ask(context.Background(), func() {}) // for the review that follows
	}
}

// ask has the goroutine run fn, and reports whether it is going to.
func (sh *shift) ask(ctx context.Context, fn func()) bool {
	select {
	case sh.requests <- fn:
		return true
	case <-sh.life.Done():
	case <-ctx.Done():
	}
	return false
}
