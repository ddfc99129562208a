//go:build linux

package carrier

import (
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
)

// maxLoan bounds a batch, so that sources take turns.
const maxLoan = 64

// feed is an RX ring, the kernel socket, or what was left unread in one. It has one user at a time.
type feed interface {
	// read fills ms with what has arrived, and returns their number.
	read(ms []Message) int
	// done gives back what read lent, and reports whether more is known to wait.
	done() (more bool)
}

// The states of a source. The bits above them count the datagrams that it has lent,
// which saves each read an atomic write.
const (
	idle    = 0
	polling = 1 // brief, so retire waits for it
	lent    = 2 // as long as the borrower likes
	retired = 4 // beside idle or lent
	oneMore = 8
)

// source lends a feed to one receiver at a time. It is the Loan, too.
type source struct {
	state    atomic.Uint64
	wanted   atomic.Bool // a sleeper found it taken
	retiring atomic.Bool
	paused   atomic.Bool
	copying  sync.Mutex // held while a retired feed is read, and during a pause
	feed     feed
	fd       int // what wakes a sleeper for it, or -1
	kernel   bool
	in       *receiver
	lookout  *lookout    // nil unless the feed is a ring
	driver   *driverPoll // nil without BusyPoll
	free     func()      // set before retired
	ahead    int         // how many to read from the feed, even if fewer are asked for

	// The loan is messages[from:to]. Those from there to end are ready for the next.
	from, to, end int
	messages      [maxLoan]Message
}

// claim moves an idle source to polling, and returns the state that it had.
func (s *source) claim() (was uint64, ok bool) {
	was = s.state.Load()
	return was, was%oneMore == idle && s.state.CompareAndSwap(was, was|polling)
}

// take reports whether the source had something, and is now lent.
func (s *source) take(limit int, sleeper bool) bool {
	was, ok := s.claim()
	if !ok && sleeper {
		s.wanted.Store(true)
		was, ok = s.claim()
	}
	if !ok {
		return false
	}
	if s.to == s.end && (s.paused.Load() || !s.read(limit)) {
		s.state.Store(was)
		s.passOn(false)
		return false
	}
	s.from, s.to = s.to, min(s.to+limit, s.end)
	s.state.Store(was + uint64(s.to-s.from)*oneMore + lent)
	if s.to != s.end && s.in.ready.Load() != s {
		s.in.ready.Store(s)
	}
	return true
}

func (s *source) read(limit int) bool {
	ms := s.messages[:max(limit, s.ahead)]
	if s.to = 0; s.driver != nil {
		s.end = s.driver.read(ms)
	} else {
		s.end = s.feed.read(ms)
	}
	if s.end == 0 {
		s.settle()
	}
	s.in.account.noteBatch(s.end)
	return s.end > 0
}

// settle follows the release of all that was read.
func (s *source) settle() {
	if s.lookout == nil {
		return
	}
	at := s.lookout.ring.Consumed()
	if s.driver != nil && s.driver.streaming() {
		at-- // which the producer has passed
	}
	if s.lookout.quietAt.Load() != at {
		s.lookout.quietAt.Store(at)
	}
}

// ReadReady implements ReadAheader.
func (r *receiver) ReadReady(p []byte) (n int, from netip.AddrPort, ok bool) {
	s := r.ready.Load()
	if s == nil || r.isShut.Load() || r.readBy.Passed() || r.icmp.pending.Load() != nil {
		return 0, from, false
	}
	was, ok := s.claim()
	if !ok {
		return 0, from, false
	}
	more := false
	if ok = s.to != s.end; ok {
		m := &s.messages[s.to]
		n, from, was = copy(p, m.Data), m.Peer, was+oneMore
		if s.to++; s.to == s.end {
			more = s.feed.done()
			s.settle()
		}
	}
	if s.to == s.end {
		r.ready.Store(nil)
	}
	s.state.Store(was)
	s.passOn(more)
	return n, from, ok
}

// received counts the datagrams that the source has lent.
func (s *source) received() uint64 { return s.state.Load() / oneMore }

func (s *source) Messages() []Message { return s.messages[s.from:s.to] }

func (s *source) Kernel() bool { return s.kernel }

func (s *source) Forfeit(n int) {
	s.state.Add(-uint64(n) * oneMore)
	s.in.forfeited.Add(uint64(n))
}

func (s *source) Return() {
	more := s.to != s.end
	if !more {
		more = s.feed.done()
		s.settle()
	}
	if s.state.Add(^uint64(lent-1))%oneMore == retired {
		s.free()
		return
	}
	s.passOn(more)
}

// passOn wakes a sleeper for datagrams whose own event has been used up.
func (s *source) passOn(more bool) {
	if s.wanted.Load() {
		s.wanted.Store(false)
		more = true
	}
	if more {
		s.in.wake()
	}
}

// pause keeps everyone from reading the feed until resume, which wakes a sleeper.
func (s *source) pause() (resume func()) {
	s.copying.Lock()
	s.paused.Store(true)
	for s.state.Load()&polling != 0 {
		runtime.Gosched()
	}
	return func() {
		s.paused.Store(false)
		s.copying.Unlock()
		s.in.wake()
	}
}

// retire ends the use of the feed. It calls free at once, or leaves that to the
// Return of a loan. Only its first call does anything.
func (s *source) retire(free func()) {
	if s.retiring.Swap(true) {
		return
	}
	s.in.sources.forget(s.fd)
	s.free = free
	for {
		if was := s.state.Load(); was&polling == 0 && s.state.CompareAndSwap(was, was|retired) {
			if was&lent == 0 {
				free()
			}
			return
		}
		runtime.Gosched()
	}
}

// awaitFree follows the receiver's shut, and returns once nobody is reading the
// feed or going to.
func (s *source) awaitFree() {
	for s.state.Load()&retired == 0 {
		runtime.Gosched() // another caller of retire is about to get it
	}
	s.copying.Lock()
	defer s.copying.Unlock()
}
