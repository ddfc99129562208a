package soak

import (
	"context"
	"errors"
	"flag"
	"sync"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

var datagrams = flag.Uint64("datagrams", 400_000, "how many to send, over both families and directions together")

func TestMain(m *testing.M) { testenv.Main(m) }

func TestSoak(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) { soak(t, f, (*datagrams+3)/4) })
}

// soak sends at least each datagrams in each direction.
func soak(t *testing.T, f nettest.Family, each uint64) {
	t.Helper()
	nettest.NoLeaks(t)
	p := nettest.Pair(t, testenv.Options{})
	open := func(here, there *testenv.Link) *dgram.Endpoint {
		prepare(t, here)
		return dgramtest.Dial(t, here.Host, dgram.Config{Path: dgram.PathXDP, LocalAddr: f.Addr(here, 9000)}, f.Addr(there, 9000))
	}
	a, b := open(p.A, p.B), open(p.B, p.A)
	// Sending goes on until the last fault is over, so it needs spare numbers.
	limit := each + each/4 + 20_000_000
	r := &run{t: t, streams: []*stream{newStream(a, b, p.A, p.B, limit), newStream(b, a, p.B, p.A, limit)}, errs: make(chan error, 4)}

	ctx, stop := context.WithCancel(t.Context())
	var senders, receivers sync.WaitGroup
	for _, s := range r.streams {
		senders.Go(func() { r.note(s.send(ctx)) })
		receivers.Go(func() { r.note(s.receive()) })
	}
	defer stop()

	start, faults := time.Now(), max(2*round, each/100_000)
	var early usage
	for i := range faults {
		r.reach((i + 1) * each / (faults + 1))
		r.during(func() (resolves bool) { return r.fault(int(i), f) })
		if i == round-1 {
			early = measure(t)
		}
		if (i+1)%50 == 0 {
			t.Logf("%d of %d faults, %+v", i+1, faults, measure(t))
		}
	}
	r.reach(each)
	flat(t, early, measure(t))

	stop()
	senders.Wait()
	for _, s := range r.streams {
		dgramtest.Settled(t, s.from)
		nettest.Check(t, s.reap(make([]dgram.Completion, 256)))
		r.until("the last datagram", func() bool { n := s.accepted.Load(); return s.highest.Load() == n || s.failed.has(n) })
	}
	nettest.Check(t, errors.Join(a.Close(), b.Close()))
	receivers.Wait()
	r.check()
	t.Logf("%d faults in %v", faults, time.Since(start).Round(time.Second))
	for _, s := range r.streams {
		s.account(t)
	}
}

// A run watches over both streams.
type run struct {
	t       *testing.T
	streams []*stream
	errs    chan error
}

func (r *run) note(err error) {
	if err != nil {
		r.errs <- err
	}
}

func (r *run) check() {
	r.t.Helper()
	if len(r.errs) > 0 {
		r.t.Fatal(<-r.errs)
	}
}

func (r *run) until(what string, cond func() bool) {
	r.t.Helper()
	defer func() {
		for _, s := range r.streams {
			if r.t.Failed() {
				r.t.Logf("after %d faults: highest %d, sender %+v", len(s.faults), s.highest.Load(), s.from.Stats())
			}
		}
	}()
	nettest.Until(r.t, what, func() bool { r.check(); return cond() })
}

// reach waits for datagram n in both directions, for as long as they advance.
func (r *run) reach(n uint64) {
	r.t.Helper()
	for _, s := range r.streams {
		for at := s.highest.Load(); at < n; at = s.highest.Load() {
			r.until("a stalled stream", func() bool { time.Sleep(5 * time.Millisecond); return s.highest.Load() > at })
		}
	}
}

// during runs a fault, waits until both directions have carried a whole window
// on the fast path again, and notes which datagrams it can have touched.
func (r *run) during(fault func() (resolves bool)) {
	r.t.Helper()
	for _, s := range r.streams {
		s.faults = append(s.faults, span{after: s.highest.Load(), counts: s.count(r.t)})
		s.faulty.Store(true)
	}
	resolves := fault()
	for _, s := range r.streams {
		var goal, slow uint64
		r.until("the fast path to resume", func() bool {
			tx, rx := s.from.Stats(), s.to.Stats()
			if now := tx.KernelSent + tx.Failed + rx.KernelReceived; goal == 0 || now != slow {
				goal, slow = tx.Accepted+2*window, now
			}
			return s.highest.Load() >= goal
		})
	}
	for _, s := range r.streams {
		last := &s.faults[len(s.faults)-1]
		last.upTo, last.counts = s.accepted.Load(), s.count(r.t).since(last.counts)
		last.resolves = resolves
		s.faulty.Store(false)
	}
}
