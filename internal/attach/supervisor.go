//go:build linux

package attach

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xdpfab/xdpfab/internal/companion"
	"github.com/xdpfab/xdpfab/internal/endpoint"
	"github.com/xdpfab/xdpfab/internal/epoll"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/layer"
	"github.com/xdpfab/xdpfab/internal/monotonic"
	"github.com/xdpfab/xdpfab/internal/notify"
)

// supervisor is an endpoint's Owner.
type supervisor struct {
	opts    layer.Options
	core    *endpoint.Conn
	socket  *companion.Socket
	routes  companion.Routes // the core's, under its send lock
	meter   meter
	invalid atomic.Uint64
	changed notify.Signal // Info may have

	// shift is set from the moment that a goroutine is due, until it has ended.
	shift atomic.Pointer[shift]

	mu        sync.Mutex
	eager     bool // the shift lasts until the endpoint ends
	deaf      bool // after CloseRead
	slots     []*slot
	home      *slot // where the endpoint's ordinary traffic goes, or nil
	own       *host.Addresses
	wall      firewall
	recent    recent
	leases    []*fastpath.Lease // those not yet released
	pastDrops uint64            // of the others
	last      *layer.Info       // as at Stop
}

// shift is one run of the supervisor's goroutine. The endpoint has a Sleeper and may
// spin for that long.
type shift struct {
	life     context.Context // ends with the shift, or with the endpoint
	end      context.CancelFunc
	requests chan func()           // for the goroutine; nil only wakes it
	failure  atomic.Pointer[error] // why it could not begin
	stirred  atomic.Bool           // the socket has had traffic since the last look
	hurry    hurry

	// These are set under the supervisor's lock, before the first review.
	host    *host.Host
	sleeper *epoll.Sleeper
	fd      int // the socket's

	looks  looks     // the goroutine's
	bonded sync.Once // starts watchBonds
}

// beginShift returns the shift, and whether the caller has to run it.
func (s *supervisor) beginShift() (_ *shift, isNew bool) {
	sh := &shift{requests: make(chan func(), 1)}
	sh.life, sh.end = context.WithCancel(context.Background())
	for !s.shift.CompareAndSwap(nil, sh) {
		if running := s.shift.Load(); running != nil {
			return running, false
		}
	}
	return sh, true
}

// Traffic is called amid sends and receives, so it takes no lock.
func (s *supervisor) Traffic(datagrams int) {
	if sh := s.shift.Load(); sh != nil {
		if !sh.stirred.Load() && !sh.stirred.Swap(true) {
			sh.poke()
		}
		sh.hurry.yield()
		return
	}
	// A raw socket gets no rings, and its program may be inside a call that holds the descriptor.
	if s.meter.add(datagrams, monotonic.Now()) && !s.socket.Raw() {
		if sh, isNew := s.beginShift(); isNew {
			go s.runEarned(sh)
		}
	}
}

// poke wakes the goroutine, which then looks at the traffic.
func (sh *shift) poke() {
	select {
	case sh.requests <- nil:
	default:
	}
}

func (s *supervisor) runEarned(sh *shift) {
	sh.hurry.begin()
	if err := s.open(sh.life, sh); err != nil {
		select { // the socket goes on as it is
		case <-time.After(retryInterval):
		case <-sh.life.Done():
		}
		s.abandon(sh, err)
		return
	}
	sh.looks.begin(s, true)
	s.run(sh, nil)
}

// abandon ends a shift that could not begin.
func (s *supervisor) abandon(sh *shift, why error) {
	sh.failure.Store(&why)
	s.shift.Store(nil)
	sh.end()
}

// startEagerly returns once the path is chosen, with an error if the endpoint is not to
// open. An adopted endpoint serves on its socket meanwhile.
func (s *supervisor) startEagerly(ctx context.Context) error {
	sh, _ := s.beginShift()
	if err := s.open(ctx, sh); err != nil {
		return err
	}
	sh.looks.begin(s, false)
	if s.opts.Adopt != nil {
		go s.run(sh, nil)
		return nil
	}
	changed, chosen := sh.host.Changed.Next(), make(chan error, 1)
	reviewed := sh.host.Go(func() error {
		s.review(sh)
		return s.openingError()
	})
	go func() {
		chosen <- <-reviewed
		s.run(sh, changed) // also if the namespace could not be entered, as it releases the host
	}()
	select {
	case err := <-chosen:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// openingError follows the first review.
func (s *supervisor) openingError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last != nil {
		return net.ErrClosed
	}
	home, v := s.judgeHome(s.own)
	if v.state <= barred && (s.opts.RequireXDP && !errors.Is(v.why, errGroupPeer) || errors.Is(v.why, fastpath.ErrTooLarge)) {
		return v.why
	}
	if v.state == impeded && s.opts.RequireXDP {
		return s.facts(home).barsBothWays()
	}
	return nil
}

// open makes the socket a busy one. After a success the caller has to run the shift.
func (s *supervisor) open(ctx context.Context, sh *shift) error {
	h, err := s.socket.Host(ctx)
	if err != nil {
		return err
	}
	sleeper, err := epoll.NewSleeper()
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last != nil {
		sleeper.Close()
		return net.ErrClosed
	}
	s.core.SetSleeper(sleeper)
	if sh.fd, err = s.socket.SetBusy(!s.deaf); err == nil && !s.deaf {
		err = sleeper.Add(sh.fd)
	}
	if err != nil {
		s.makeQuiet(sleeper)
		return err
	}
	h.Retain()
	sh.host, sh.sleeper = h, sleeper
	if link := s.socket.Named(); link != nil {
		s.home = s.addSlot(link)
		s.home.name = s.opts.Interface
	}
	return nil
}

// makeQuiet gives the waiting back to the socket.
func (s *supervisor) makeQuiet(sleeper *epoll.Sleeper) {
	s.core.PauseSocket(s.socket.SetQuiet)
	s.core.SetSleeper(nil)
	s.core.Wake() // in case the last one went to the sleeper
	sleeper.Close()
}

// run is the goroutine. changed is nil if the first review is still due.
func (s *supervisor) run(sh *shift, changed <-chan struct{}) {
	defer sh.host.Close()
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for due := changed == nil; sh.life.Err() == nil; {
		if sh.looks.look(s, sh) || due {
			changed = sh.host.Changed.Next()
			s.review(sh)
		}
		if s.endIfIdle(sh) {
			return
		}
		due = sh.wait(changed, alarm, s.nextRetry())
	}
}

// wait reports whether what has ended it calls for a review.
func (sh *shift) wait(changed <-chan struct{}, alarm *time.Timer, retryAt time.Time) (review bool) {
	alarm.Stop()
	if at := earlier(retryAt, sh.looks.next); !at.IsZero() {
		alarm.Reset(time.Until(at))
	}
	select {
	case <-sh.life.Done():
	case <-changed:
		return true
	case request := <-sh.requests:
		if request != nil {
			request()
			return true
		}
	case <-alarm.C:
	}
	return !retryAt.IsZero() && !time.Now().Before(retryAt)
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// endIfIdle makes an endpoint that has no rings and no traffic a socket again.
func (s *supervisor) endIfIdle(sh *shift) bool {
	const quietAfter = time.Second
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.eager || s.last != nil || len(s.heldLocked()) > 0 || time.Since(sh.looks.busyAt) < quietAfter {
		return false
	}
	s.closeFirewall()
	s.makeQuiet(sh.sleeper)
	s.core.RouteWrites(s.socket.GivesLabels())
	for _, sl := range s.slots {
		sl.busyAt = time.Time{}
	}
	s.own = nil
	s.shift.Store(nil)
	sh.end()
	s.changed.Notify()
	return true
}

// Stop ends the steering, as the port must not be steered to us once another socket can
// have it. It does not wait for the goroutine, which releases what it is still attaching.
func (s *supervisor) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = new(s.lastInfo())
	s.closeFirewall()
	for _, a := range s.heldLocked() {
		a.unsteer()
	}
	if sh := s.shift.Load(); sh != nil {
		sh.end()
	}
	s.changed.Notify()
}

// Free follows Stop, after which the goroutine changes no slot.
func (s *supervisor) Free() (detached []<-chan struct{}) {
	for _, a := range s.held() {
		if done := a.release(false); done != nil {
			detached = append(detached, done)
		}
	}
	if sh := s.shift.Load(); sh != nil && sh.sleeper != nil {
		sh.sleeper.Close()
	}
	s.routes.Close()
	s.socket.Close()
	return detached
}

// update changes what Info is made from, unless the endpoint has ended.
func (s *supervisor) update(change func()) {
	s.mu.Lock()
	if s.last == nil {
		change()
	}
	s.mu.Unlock()
	s.changed.Notify()
}

// ringDrops counts the frames that found an RX ring full.
func (s *supervisor) ringDrops() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.pastDrops
	for _, l := range s.leases {
		n += l.Dropped()
	}
	return n
}
