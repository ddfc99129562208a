package endpoint

import (
	"sync"
	"sync/atomic"

	"github.com/xdpfab/xdpfab/internal/layer"
)

// maxSalvage is more datagrams than a socket's buffer holds. It ends the emptying of one
// that traffic keeps filling.
const maxSalvage = 1 << 16

// spill holds datagrams that had to leave the socket before their turn. They are read
// after what the socket's Feed has begun, and before what the socket has now.
type spill struct {
	some   atomic.Bool
	behind atomic.Bool // the Feed has begun a buffer; whoever has the socket's Source writes it
	// Whoever has the socket's Source may use these, and copies.lent.
	lending int // the size of the Source's batch, if that is from here
	// border is a value of delivered that no batch reaches across, as rings wait for it.
	border    uint64
	delivered atomic.Uint64

	mu sync.Mutex
	copies
}

// Salvage has the receivers read, in their turn, what a socket holds: the endpoint's own,
// within a pause, or one that has stood in for it. feed is a new reader of that.
func (r *receiver) Salvage(feed Feed) {
	var taken copies
	n := r.copyUnread(&Source{in: r, kernel: true, feed: feed}, &taken, maxSalvage)
	if n > 0 {
		r.order.salvaged.Add(int64(n))
		r.spill.add(taken)
		r.SocketReadable()
	}
}

// unread reports whether datagrams have left the socket, and are in no batch yet.
func (s *spill) unread() bool { return s.behind.Load() || s.some.Load() }

func (s *spill) setBehind(behind bool) {
	if s.behind.Load() != behind {
		s.behind.Store(behind)
	}
}

func (s *spill) add(more copies) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.messages = append(s.messages, more.messages...)
	s.controls = append(s.controls, more.controls...)
	s.some.Store(len(s.messages) > 0)
}

// end is the value of delivered once all has been read.
func (s *spill) end() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.delivered.Load() + uint64(s.lending+len(s.messages))
}

func (s *spill) lend(r *receiver, limit int) []layer.Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := s.delivered.Load(); s.border > at {
		limit = int(min(uint64(limit), s.border-at))
	}
	ms := s.pop(r, limit)
	s.lending = len(ms)
	s.some.Store(len(s.messages) > 0)
	return ms
}

func (s *spill) done() {
	s.delivered.Add(uint64(s.lending))
	s.lending = 0
}
