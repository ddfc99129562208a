package endpoint

import (
	"net/netip"
	"runtime"
	"sync/atomic"

	"github.com/xdpfab/xdpfab/internal/layer"
)

// The states of a Source. The bits above them count the datagrams that it has lent,
// which saves each read an atomic write.
const (
	idle    = 0
	polling = 1 // brief, so Retire waits for it
	lent    = 2 // as long as the borrower likes
	retired = 4 // beside idle or lent
	oneMore = 8
)

// Source lends a Feed to one receiver at a time. It is the Loan, too.
type Source struct {
	state    atomic.Uint64
	wanted   atomic.Bool // a sleeper found it taken
	retiring atomic.Bool
	paused   atomic.Bool
	older    atomic.Bool // see Move

	in      *receiver
	feed    Feed
	kernel  bool
	lookout *Lookout // nil unless the feed is a ring
	free    func()   // set before retired

	// The loan is batch[from:to]. The rest of the batch is ready for the next.
	batch    []layer.Message
	from, to int
	spill    spill
}

// claim moves an idle source to polling, and returns the state that it had.
func (s *Source) claim() (was uint64, ok bool) {
	was = s.state.Load()
	return was, was%oneMore == idle && s.state.CompareAndSwap(was, was|polling)
}

// take reports whether the source had something, and is now lent.
func (s *Source) take(want request, sleeper bool) bool {
	was, ok := s.claim()
	if !ok && sleeper {
		s.wanted.Store(true)
		was, ok = s.claim()
	}
	if !ok {
		return false
	}
	if s.to == len(s.batch) && (s.paused.Load() || !s.read(want)) {
		s.state.Store(was)
		s.passOn(false)
		return false
	}
	s.from, s.to = s.to, min(s.to+want.limit, len(s.batch))
	if s.to != len(s.batch) && s.in.ready.Load() != s {
		s.in.ready.Store(s)
	}
	s.state.Store(was + uint64(s.to-s.from)*oneMore + lent)
	return true
}

func (s *Source) read(want request) bool {
	if s.spill.some.Load() && !s.spill.behind {
		s.readSpill(max(want.limit, 1))
		return true
	}
	if want.limit == 0 {
		if feed, ok := s.feed.(Peeker); ok {
			if some, known := feed.Peek(); known {
				return some
			}
		}
	}
	s.batch, s.to = s.feed.Read(max(want.limit, 1), want.into), 0
	s.in.account.noteBatch(len(s.batch))
	if len(s.batch) == 0 && s.spill.behind { // the rest of that buffer was sieved out
		s.spill.behind = false
		return s.read(want)
	}
	return len(s.batch) > 0
}

// done gives the feed back its batch.
func (s *Source) done() (more bool) {
	s.batch, s.to = nil, 0
	if s.in.ready.Load() == s {
		s.in.ready.Store(nil)
	}
	if s.spill.lending {
		s.spill.lending = false
		return true
	}
	more = s.feed.Done()
	s.spill.behind = more && s.kernel
	return more || s.spill.some.Load()
}

// copyNext copies to p the next datagram that was read ahead, if there is one.
func (s *Source) copyNext(p []byte) (n int, from netip.AddrPort, ok bool) {
	was, ok := s.claim()
	if !ok {
		return 0, from, false
	}
	more := false
	ok = s.to != len(s.batch)
	if ok {
		m := &s.batch[s.to]
		n, from = copy(p, m.Data), m.Peer
		was += oneMore
		s.to++
		if s.to == len(s.batch) {
			more = s.done()
		}
	}
	if s.batch == nil {
		s.in.ready.Store(nil)
	}
	s.state.Store(was)
	s.passOn(more)
	return n, from, ok
}

// Received counts the datagrams that the source has lent.
func (s *Source) Received() uint64 { return s.state.Load() / oneMore }

func (s *Source) Messages() []layer.Message { return s.batch[s.from:s.to] }

func (s *Source) Kernel() bool { return s.kernel }

func (s *Source) Forfeit(n int) {
	s.state.Add(-uint64(n) * oneMore)
	s.in.forfeited.Add(uint64(n))
}

func (s *Source) Return() {
	more := s.to != len(s.batch) || s.done()
	if s.state.Add(^uint64(lent-1))%oneMore == retired {
		s.free()
		return
	}
	s.passOn(more)
}

// passOn wakes a sleeper for datagrams whose own event has been used up.
func (s *Source) passOn(more bool) {
	if s.wanted.Load() {
		s.wanted.Store(false)
		more = true
	}
	if more && s == &s.in.companion {
		s.in.SocketReadable()
	} else if more {
		s.in.Wake()
	}
}

// Retire ends the use of the feed, and calls free after that: at once, or when its loan
// returns. With keep, what it still holds is read later all the same. Only the first
// call does anything.
func (s *Source) Retire(keep bool, free func()) {
	if s.retiring.Swap(true) {
		return
	}
	s.free = func() {
		s.in.giveWay(s, keep)
		free()
	}
	for {
		was := s.state.Load()
		if was&polling == 0 && s.state.CompareAndSwap(was, was|retired) {
			if was&lent == 0 {
				s.free()
			}
			return
		}
		runtime.Gosched()
	}
}

// awaitCopy returns once a source that was retired without a loan has left the list.
func (s *Source) awaitCopy() {
	for s.state.Load()%oneMore == retired && s.in.lists(s) {
		runtime.Gosched()
	}
}

// awaitFree follows the receiver's shut and Retire, and returns once nobody is reading
// the feed or going to.
func (s *Source) awaitFree() {
	for s.state.Load()&retired == 0 {
		runtime.Gosched() // another caller of Retire is about to get it
	}
	s.in.copying.Lock()
	defer s.in.copying.Unlock()
}
