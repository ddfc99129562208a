//go:build linux

package carrier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/notify"
)

// retryInterval separates tries for the fast path where no event would tell that
// the obstacle is gone.
const retryInterval = 2 * time.Second

// selector decides on which interfaces an endpoint has attachments. Its goroutine
// does all that may wait for the kernel, so nobody has to wait for it.
type selector struct {
	b   *binding
	out *sender
	in  *receiver

	life     context.Context // ends with the endpoint
	cancel   context.CancelFunc
	requests chan func() // for the goroutine
	changed  notify.Signal

	// The goroutine writes these under mu, and reads them without.
	mu         sync.Mutex
	candidates []*candidate
	home       *candidate // where the endpoint's ordinary traffic goes, or nil
	obstacle   error      // why there is no home, or no use in attaching there
	own        *host.Addresses
	ended      error // why the endpoint has failed for good

	// mu guards these.
	leases    []*fastpath.Lease // those not yet released
	pastDrops uint64            // of the others
	wall      firewall
	deaf      bool  // after CloseRead
	last      *Info // as at stop
}

// candidate is an interface on which the endpoint has, or would like, an attachment.
type candidate struct {
	link *host.Link
	name string // what the program called it; empty if the route or an address chose it
	held *attachment
	// shaping says why tc rules out the rings there, for an endpoint that obeys.
	shaping string

	failure  error         // why held is nil
	lasting  bool          // only Attach tries again
	failedOn *host.Link    // as it was then
	retryAt  time.Time     // zero: with the next change
	patience time.Duration // of a successor that found a queue taken
	gone     bool          // link was deleted, and name has no successor yet
}

func (s *selector) init(b *binding, out *sender, in *receiver) {
	s.b, s.out, s.in, s.requests = b, out, in, make(chan func(), 1)
	s.life, s.cancel = context.WithCancel(context.Background())
	if link := b.named.Load(); link != nil {
		s.home = &candidate{link: link, name: b.opts.Interface}
		s.candidates = []*candidate{s.home}
	}
}

// start returns once the path is chosen, with an error if the endpoint is not to open.
func (s *selector) start(ctx context.Context) error {
	chosen := s.b.host.Go(func() error {
		changed := s.b.host.Changed.Next()
		s.review()
		err := s.openingError()
		if err == nil {
			s.b.host.Retain()
			go s.follow(changed)
		}
		return err
	})
	select {
	case err := <-chosen:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// startAside is start for an endpoint that is to serve on the kernel path at once.
func (s *selector) startAside() {
	s.b.host.Retain()
	s.requests <- func() {}
	go s.follow(nil)
}

// openingError follows the first review.
func (s *selector) openingError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	why := s.obstacle
	if why == nil && s.home != nil {
		why = cmp.Or(s.home.failure, s.bar(s.home))
	}
	if s.b.opts.RequireXDP && !errors.Is(why, errGroupPeer) || errors.Is(why, fastpath.ErrTooLarge) {
		return why
	}
	return nil
}

func (s *selector) follow(changed <-chan struct{}) {
	defer s.b.host.Close()
	for s.ended == nil {
		var retry <-chan time.Time
		if at := s.nextRetry(); !at.IsZero() {
			retry = time.After(time.Until(at))
		}
		select {
		case <-s.life.Done():
			return
		case request := <-s.requests:
			request()
		case <-changed:
		case <-retry:
		}
		changed = s.b.host.Changed.Next()
		s.review()
	}
}

func (s *selector) nextRetry() (at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.candidates {
		if !c.retryAt.IsZero() && (c.held != nil || s.wants(c) && s.bar(c) == nil) && (at.IsZero() || c.retryAt.Before(at)) {
			at = c.retryAt
		}
	}
	if soonest := time.Now().Add(lookPause / 2); !at.IsZero() && at.Before(soonest) {
		return soonest
	}
	return at
}

// ending is the error of calls once life is over.
func (s *selector) ending() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last == nil && s.ended != nil {
		return s.ended
	}
	return net.ErrClosed
}

func (s *selector) candidateOn(link *host.Link) *candidate {
	for _, c := range s.candidates {
		if c.link.Life == link.Life {
			return c
		}
	}
	return nil
}

// update is how the goroutine changes what Info is made from.
func (s *selector) update(change func()) {
	s.mu.Lock()
	change()
	s.mu.Unlock()
	s.changed.Notify()
}

// readdress follows a change of the socket: its peer, its groups or its options. Once
// it returns, the rings take in nothing that the socket would not.
func (s *selector) readdress() {
	s.update(func() {
		for _, c := range s.candidates {
			if c.held != nil && s.last == nil {
				_ = s.steer(c) // what is not steered reaches the socket
			}
		}
	})
	select {
	case s.requests <- func() {}: // for the review that follows
	default:
	}
}

// stopReceiving ends the steering for good. What the rings hold is still read.
func (s *selector) stopReceiving() {
	var held []*attachment
	s.update(func() {
		s.deaf = true
		for _, c := range s.candidates {
			if c.held != nil && s.last == nil {
				c.held.unsteer()
				held = append(held, c.held)
			}
		}
	})
	if len(held) > 0 {
		fastpath.AwaitFrames()
	}
	for _, a := range held {
		a.retireRings(s.in, a.rx, true)
	}
}

// stop ends the steering, and hands over the attachments. It does not wait for the
// goroutine, which releases what it is still attaching or retiring.
func (s *selector) stop() (held []*attachment) {
	s.update(func() {
		s.last = new(s.info())
		s.wall.close()
		for _, c := range s.candidates {
			if c.held != nil {
				c.held.unsteer()
				held = append(held, c.held)
			}
		}
	})
	s.cancel()
	return held
}

// ringDrops counts the frames that found an RX ring full.
func (s *selector) ringDrops() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.pastDrops
	for _, l := range s.leases {
		n += l.Dropped()
	}
	return n
}

func errGone(link *host.Link) error { return fmt.Errorf("%s was deleted or moved", link.Name) }

func errDetached(link *host.Link) error {
	return fmt.Errorf("the XDP program was detached from %s: call Attach to get the fast path back", link.Name)
}
