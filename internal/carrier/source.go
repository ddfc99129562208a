//go:build linux

package carrier

import (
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

// The states of a source.
const (
	idle    = 0
	polling = 1 // brief, so retire waits for it
	lent    = 2 // as long as the borrower likes
	retired = 4 // beside idle or lent
)

// source lends a feed to one receiver at a time. It is the Loan, too.
type source struct {
	state    atomic.Int32
	wanted   atomic.Bool // a sleeper found it taken
	retiring atomic.Bool
	copying  sync.Mutex // held while a retired feed is read
	received atomic.Uint64
	feed     feed
	fd       int // what wakes a sleeper for it, or -1
	kernel   bool
	in       *receiver
	free     func() // set before retired
	n        int
	messages [maxLoan]Message
}

// take reports whether the source had something, and is now lent.
func (s *source) take(limit int, sleeper bool) bool {
	if !s.state.CompareAndSwap(idle, polling) {
		if !sleeper {
			return false
		}
		if s.wanted.Store(true); !s.state.CompareAndSwap(idle, polling) {
			return false
		}
	}
	if s.n = s.feed.read(s.messages[:limit]); s.n == 0 {
		s.state.Store(idle)
		s.passOn(false)
		return false
	}
	s.received.Add(uint64(s.n))
	s.state.Store(lent)
	return true
}

func (s *source) Messages() []Message { return s.messages[:s.n] }

func (s *source) Kernel() bool { return s.kernel }

func (s *source) Forfeit(n int) {
	s.received.Add(-uint64(n))
	s.in.forfeited.Add(uint64(n))
}

func (s *source) Return() {
	more := s.feed.done()
	if s.state.Add(-lent) == retired {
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

// retire ends the use of the feed. It calls free at once, or leaves that to the
// Return of a loan. Only its first call does anything.
func (s *source) retire(free func()) {
	if s.retiring.Swap(true) {
		return
	}
	s.in.sources.forget(s.fd)
	s.free = free
	for !s.state.CompareAndSwap(lent, lent|retired) {
		if s.state.CompareAndSwap(idle, retired) {
			free()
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
