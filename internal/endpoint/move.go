package endpoint

import (
	"math"
	"sync/atomic"
	"time"
)

const (
	// moveSettling outlasts the way from the XDP program to a ring or to the socket, of
	// a datagram that the program saw just before it was told of the move.
	moveSettling = 100 * time.Microsecond
	// maxOlder is more datagrams than a socket's buffer or a ring holds. It ends a move
	// whose older lane other traffic keeps from ever being empty.
	maxOlder = 1 << 16
)

// Move keeps a flow in order while it changes lanes: receivers read only the older
// sources, until those are empty and nothing can be on its way to them any more.
type Move struct {
	in      *receiver
	settled atomic.Int64 // the time.Duration from which nothing is on its way
	taken   atomic.Int64
}

// BeginMove precedes a change of steering. The older sources are those given, or with
// none the socket. It replaces a move that is not over yet.
func (r *receiver) BeginMove(older ...*Source) *Move {
	for _, s := range older {
		s.older.Store(true)
	}
	r.companion.older.Store(len(older) == 0)
	m := &Move{in: r}
	m.settled.Store(math.MaxInt64)
	r.move.Store(m)
	return m
}

// Steered follows the change of steering.
func (m *Move) Steered() {
	m.settled.Store(int64(now() + moveSettling))
	m.in.Wake()
}

// poll returns an older source that had something, or that the move is over.
func (m *Move) poll(want request, sleeper bool) (s *Source, over bool) {
	for m.taken.Load() < maxOlder {
		settled := time.Duration(m.settled.Load())
		over = now() >= settled
		if s := m.takeOlder(want, sleeper); s != nil {
			m.taken.Add(int64(s.to - s.from))
			if s.kernel && s.from == 0 { // once for each batch
				m.makeRoom()
			}
			return s, false
		}
		if over {
			break
		}
		if settled == math.MaxInt64 {
			return nil, false // Steered wakes the sleeper
		}
	}
	if m.in.move.CompareAndSwap(m, nil) {
		for _, s := range *m.in.polled.Load() {
			s.older.Store(false)
		}
	}
	return nil, true
}

func (m *Move) makeRoom() {
	for _, s := range *m.in.polled.Load() {
		if s.lookout != nil && !s.older.Load() {
			s.makeRoom(m)
		}
	}
}

func (m *Move) takeOlder(want request, sleeper bool) *Source {
	r := m.in
	for {
		list := r.polled.Load()
		for _, s := range *list {
			if !s.older.Load() {
				continue
			}
			if s.take(want, sleeper) {
				return s
			}
			s.awaitCopy()
		}
		if r.polled.Load() == list { // or a ring has just given way to its leftovers
			break
		}
	}
	if r.companion.older.Load() && r.companion.take(want, sleeper) {
		return &r.companion
	}
	return nil
}
