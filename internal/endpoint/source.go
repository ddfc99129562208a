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
	after    atomic.Uint64 // it waits until so much of the spill has been read; see order

	in      *receiver
	feed    Feed
	kernel  bool
	lookout *Lookout // nil unless the feed is a ring
	free    func()   // set before retired

	// The loan is batch[from:to]. The rest of the batch is ready for the next.
	batch    []layer.Message
	from, to int

	place place // of a ring
}

// claim moves an idle source to polling, and returns the state that it had.
func (s *Source) claim() (was uint64, ok bool) {
	was = s.state.Load()
	return was, was%oneMore == idle && s.state.CompareAndSwap(was, was|polling)
}

// claimFor is claim for a receiver. If that is a sleeper, a source that is taken wakes it later.
func (s *Source) claimFor(sleeper bool) (was uint64, ok bool) {
	was, ok = s.claim()
	if !ok && sleeper {
		s.wanted.Store(true)
		was, ok = s.claim()
	}
	return was, ok
}

// take reports whether a listed source had something, and is now lent.
func (s *Source) take(want request, sleeper bool) bool {
	was, ok := s.claimFor(sleeper)
	return ok && s.takeClaimed(want, was)
}

func (s *Source) takeClaimed(want request, was uint64) bool {
	// A ring is told to wait before it can have what is to wait, so the read comes first.
	if s.to == len(s.batch) && !s.read(want) || s.waits() {
		s.unclaim(was, false)
		return false
	}
	s.lend(want, was)
	return true
}

// waits reports whether the spill has datagrams that are older than the source's.
func (s *Source) waits() bool {
	after := s.after.Load()
	return after != 0 && after > s.in.spill.delivered.Load()
}

func (s *Source) unclaim(was uint64, more bool) {
	s.state.Store(was)
	s.passOn(more)
}

func (s *Source) lend(want request, was uint64) {
	s.from, s.to = s.to, min(s.to+want.limit, len(s.batch))
	if s.to != len(s.batch) && s.in.ready.Load() != s {
		s.in.ready.Store(s)
	}
	s.state.Store(was + uint64(s.to-s.from)*oneMore + lent)
}

func (s *Source) read(want request) bool {
	if want.limit == 0 {
		if feed, ok := s.feed.(Peeker); ok {
			if some, known := feed.Peek(); known {
				return some
			}
		}
	}
	s.batch, s.to = s.feed.Read(max(want.limit, 1), want.into), 0
	s.in.account.noteBatch(len(s.batch))
	return len(s.batch) > 0
}

// done gives the feed back its batch.
func (s *Source) done() (more bool) {
	s.batch, s.to = nil, 0
	if s.in.ready.Load() == s {
		s.in.ready.Store(nil)
	}
	if s == &s.in.companion {
		return s.in.socketDone()
	}
	return s.feed.Done()
}

// describe is Describer's for the i-th message of the batch.
func (s *Source) describe(i int) []byte {
	if s == &s.in.companion && s.in.spill.lending > 0 {
		return s.in.spill.lent[i]
	}
	if d, ok := s.feed.(Describer); ok {
		return d.Describe(i)
	}
	return nil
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
	s.unclaim(was, more)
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

// awaitFree follows the receiver's shut and Retire, and returns once nobody is reading
// the feed or going to.
func (s *Source) awaitFree() {
	for s.state.Load()&retired == 0 {
		runtime.Gosched() // another caller of Retire is about to get it
	}
	s.in.copying.Lock()
	defer s.in.copying.Unlock()
}
