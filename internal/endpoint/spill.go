package endpoint

import "sync/atomic"

// spill holds a source's datagrams that had to leave its feed before their turn. They are
// read after what the source has begun, and before what the feed has now. Whoever has
// claimed or paused the source may use it.
type spill struct {
	copies
	some    atomic.Bool
	lending bool  // the source's batch is from here
	behind  bool  // the feed has begun a buffer, which is older
	room    int   // how many more may come from a ring
	move    *Move // for which it had that room
}

// SalvageSocket has the receivers read, in their turn, what the endpoint's socket holds.
// feed is another reader of it. It runs within PauseSocket.
func (r *receiver) SalvageSocket(feed Feed) {
	s := &r.companion.spill
	if r.copyUnread(&Source{in: r, kernel: true, feed: feed}, &s.copies, maxOlder) > 0 {
		s.some.Store(true)
	}
}

// makeRoom empties a ring that has to wait for the socket, as it could overflow with
// what the socket would have held.
func (s *Source) makeRoom(m *Move) {
	was, ok := s.claim()
	if !ok {
		return
	}
	if s.spill.move != m {
		s.spill.move, s.spill.room = m, maxOlder // so that a lasting overload ends up on the ring
	}
	if s.batch == nil {
		s.spillRing()
	}
	s.state.Store(was)
	s.passOn(false)
}

func (s *Source) spillRing() {
	const most = 32 * MaxLoan
	if s.spill.room <= 0 || s.in.kept.Load() > maxLeftovers/2 {
		return
	}
	if n := s.in.copyUnread(&Source{in: s.in, feed: s.feed}, &s.spill.copies, most); n > 0 {
		s.spill.room -= n
		s.spill.some.Store(true)
	}
}

// readSpill is read while the spill has something.
func (s *Source) readSpill(limit int) {
	if !s.retiring.Load() {
		s.spillRing() // which still has to wait
	}
	s.batch, s.to = s.spill.pop(s.in, limit), 0
	s.spill.lending = true
	s.spill.some.Store(len(s.spill.messages) > 0)
}

// describe is Describer's for the i-th message of the batch.
func (s *Source) describe(i int) []byte {
	if s.spill.lending {
		return s.spill.lent[i]
	}
	if d, ok := s.feed.(Describer); ok {
		return d.Describe(i)
	}
	return nil
}
