package session

import (
	"math"
	"slices"
	"time"

	"github.com/xdpfab/xdpfab/internal/framed/wire"
)

const (
	// ackDelay is how long an acknowledgement waits for others to join it, while
	// the application has more to read.
	ackDelay = time.Millisecond
	// ackPause separates the repeats that make up for a lost acknowledgement.
	ackPause   = 10 * time.Millisecond
	ackRepeats = 3
	// maxAckRanges bounds each list. An acknowledgement that does not fit is dropped,
	// as the network might have dropped it.
	maxAckRanges = 64 * wire.MaxRanges
	// commitMemory is how many uncommitted messages are remembered, at least.
	commitMemory = 1 << 16
)

// ackList is the seqs to acknowledge at one level.
type ackList struct {
	kind              wire.Type
	fresh             []wire.Range             // not sent yet
	repeats           [ackRepeats][]wire.Range // by how often they have been repeated
	freshAt, repeatAt time.Duration
}

func newAckList(kind wire.Type) ackList {
	return ackList{kind: kind, freshAt: Never, repeatAt: Never}
}

func (l *ackList) next() time.Duration { return min(l.freshAt, l.repeatAt) }

func extend(list []wire.Range, r wire.Range) []wire.Range {
	n := len(list)
	if n > 0 && list[n-1].End() == r.First && list[n-1].Count <= math.MaxUint32-r.Count {
		list[n-1].Count += r.Count
	} else if n < maxAckRanges {
		list = append(list, r)
	}
	return list
}

func (s *Session) acknowledge(level wire.Level, seq uint64) {
	if s.state != established {
		return
	}
	l := &s.acks[level-wire.Delivery]
	if len(l.fresh) == wire.MaxRanges {
		s.sendFresh(l)
	}
	l.fresh = extend(l.fresh, wire.Range{First: seq, Count: 1})
	if l.freshAt == Never {
		l.freshAt = s.cfg.Now() + ackDelay
	}
}

// ackIfIdle sends the new acknowledgements without waiting for ackDelay if the
// application has read everything, since no more are about to join them.
func (s *Session) ackIfIdle() {
	for i := range s.acks {
		if l := &s.acks[i]; len(l.fresh) > 0 && s.in.unread == 0 && s.in.lent == 0 {
			s.sendFresh(l)
		}
	}
}

func (s *Session) sendFresh(l *ackList) {
	now := s.cfg.Now()
	if !s.sendRanges(l.kind, l.fresh) {
		l.freshAt = now + roomPause
		return
	}
	for _, r := range l.fresh {
		l.repeats[0] = extend(l.repeats[0], r)
	}
	l.fresh, l.freshAt, l.repeatAt = l.fresh[:0], Never, min(l.repeatAt, now+ackPause)
}

// sendRanges reports whether the link had room.
func (s *Session) sendRanges(kind wire.Type, ranges []wire.Range) bool {
	for part := range slices.Chunk(ranges, wire.MaxRanges) {
		s.scratch = wire.AppendAck(s.scratch[:0], kind, s.peerID, part)
		if s.sendControl(s.peer) {
			return false
		}
	}
	return true
}

func (s *Session) tickAcks(now time.Duration) {
	for i := range s.acks {
		l := &s.acks[i]
		if now >= l.repeatAt {
			s.repeatAcks(l, now)
		}
		if now >= l.freshAt {
			s.sendFresh(l)
		}
	}
}

func (s *Session) repeatAcks(l *ackList, now time.Duration) {
	l.repeatAt = Never
	for age, ranges := range l.repeats {
		s.sendRanges(l.kind, ranges)
		if len(ranges) > 0 && age < ackRepeats-1 {
			l.repeatAt = now + ackPause
		}
	}
	spent := l.repeats[ackRepeats-1]
	copy(l.repeats[1:], l.repeats[:])
	l.repeats[0] = spent[:0]
}

// commitSet is the messages that asked for wire.Commit and that the application
// has received and not committed. It forgets the oldest, in two generations.
type commitSet struct{ young, old map[uint64]struct{} }

func (c *commitSet) add(seq uint64) {
	if len(c.young) == commitMemory {
		clear(c.old)
		c.young, c.old = c.old, c.young
	}
	if c.young == nil {
		c.young = make(map[uint64]struct{})
	}
	c.young[seq] = struct{}{}
}

func (c *commitSet) remove(seq uint64) bool {
	before := len(c.young) + len(c.old)
	delete(c.young, seq)
	delete(c.old, seq)
	return len(c.young)+len(c.old) < before
}
