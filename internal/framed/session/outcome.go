package session

import (
	"cmp"
	"errors"
	"slices"
	"sort"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// flight is a data packet that the link has taken and not yet reported on.
type flight struct {
	id, first uint64
	count     int // 0 once it has its outcome
}

// request is a message that asked for a completion. It gets one only after the link
// has reported on it, so that it cannot get two.
type request struct {
	seq                      uint64
	level                    layer.Flags
	giveUp                   time.Duration // set once transmitted
	transmitted, acked, done bool
	// heard counts, for Delivered and for Committed, the requests from this one on that
	// such an acknowledgement has covered already. Another can tell nothing new of them.
	heard [2]uint32
}

// requests is in order of seq. Each open request has a slot reserved in the
// completion queue, which bounds their number.
type requests struct {
	queue[request]
	open int
	sent uint64        // one past the last seq given to the link
	next time.Duration // no open request times out before this
	// abandoned is set once no acknowledgement can come. It is the outcome of every
	// request that would have to wait for one.
	abandoned error
}

func (a *requests) add(seq uint64, level layer.Flags) {
	a.push(request{seq: seq, level: level})
	a.open++
}

// between returns the requests with first <= seq < end.
func (a *requests) between(first, end uint64) []request {
	all := a.all()
	from := func(seq uint64) int { return sort.Search(len(all), func(i int) bool { return all[i].seq >= seq }) }
	return all[from(min(first, end)):from(end)]
}

// sweep forgets completed requests, also those behind one that stays open.
func (a *requests) sweep() {
	for a.len() > 0 && a.first().done {
		a.pop()
	}
	if a.len() > 2*a.open+64 {
		a.truncate(len(slices.DeleteFunc(a.all(), func(k request) bool { return k.done })))
		for i := range a.all() {
			a.all()[i].heard = [2]uint32{}
		}
	}
	if a.open == 0 {
		a.next = Never
	}
}

func (s *Session) complete(k *request, err error) {
	k.done = true
	s.requests.open--
	s.cfg.Completions.Fulfil(cq.Entry{Seq: k.seq, Err: err, Peer: s.peer.Peer, Context: s.contexts.Of(k.seq)})
}

// Transmitted takes the link's outcome for a packet. kernel says that the kernel
// socket carried it.
func (s *Session) Transmitted(id uint64, err error, kernel bool) {
	all, i := s.flights.all(), 0
	if len(all) == 0 || all[0].id != id {
		var found bool
		i, found = slices.BinarySearchFunc(all, id, func(f flight, id uint64) int { return cmp.Compare(f.id, id) })
		if !found {
			return // a control packet
		}
	}
	f := all[i]
	all[i].count = 0
	for s.flights.len() > 0 && s.flights.first().count == 0 {
		s.flights.pop()
	}
	if err == nil && kernel {
		s.stats.KernelSent += uint64(f.count)
	}
	if err == nil {
		s.padding.note(kernel)
	}
	s.settle(f.first, f.count, err)
}

// AwaitsReports says whether a completion or the end of the stream may be waiting for
// Transmitted. Otherwise a success only has to reach it before the next Stats.
func (s *Session) AwaitsReports() bool { return s.requests.open > 0 || s.end.begun }

// settle gives count messages their local outcome.
func (s *Session) settle(first uint64, count int, err error) {
	end := first + uint64(count)
	if err != nil {
		s.settleFailed(first, end, err)
		return
	}
	s.stats.Transmitted += uint64(count)
	if s.requests.open == 0 {
		return
	}
	giveUp := after(s.cfg.Now(), s.cfg.ConfirmTimeout)
	asked := s.requests.between(first, end)
	for i := range asked {
		switch k := &asked[i]; {
		case k.level == layer.TransmitComplete || k.acked:
			s.complete(k, nil)
		case s.requests.abandoned != nil:
			s.complete(k, s.requests.abandoned)
		default:
			k.transmitted, k.giveUp = true, giveUp
			s.requests.next = min(s.requests.next, giveUp)
		}
	}
	s.requests.sweep()
}

func (s *Session) settleFailed(first, end uint64, err error) {
	if errors.Is(err, cq.ErrUnconfirmed) {
		s.stats.Unconfirmed += end - first
	} else {
		s.stats.Failed += end - first
	}
	if s.end.begun && s.end.failure == nil {
		s.end.failure = err
	}
	asked := s.requests.between(first, end)
	for seq := first; seq < end; seq++ {
		if len(asked) > 0 && asked[0].seq == seq {
			s.complete(&asked[0], err)
			asked = asked[1:]
		} else {
			s.cfg.Completions.Push(cq.Entry{Seq: seq, Err: err, Peer: s.peer.Peer, Context: s.contexts.Of(seq)})
		}
	}
	s.requests.sweep()
}

// onAck skips what it has heard before, so a peer's repeats cost a search for each
// range, however many requests are open.
func (s *Session) onAck(p *wire.Packet, level layer.Flags) {
	kind := wireLevel(level) - wire.Delivery
	for i := range p.Count {
		r := p.Range(i)
		asked := s.requests.between(r.First, min(r.End(), s.requests.sent))
		for len(asked) > 0 {
			k := &asked[0]
			if k.level == level && !k.done {
				k.acked = true
				if k.transmitted {
					s.complete(k, nil)
				}
			}
			skip := min(max(1, int(k.heard[kind])), len(asked))
			k.heard[kind] = max(k.heard[kind], uint32(len(asked)))
			asked = asked[skip:]
		}
	}
	s.requests.sweep()
}

// expireRequests completes the requests whose acknowledgement is overdue. It stops
// at the first that has time left: later ones were transmitted after that one,
// give or take the link's reordering.
func (s *Session) expireRequests(now time.Duration) {
	s.requests.next = Never
	all := s.requests.all()
	for i := range all {
		k := &all[i]
		if k.done || !k.transmitted {
			continue
		}
		if now < k.giveUp {
			s.requests.next = k.giveUp
			break
		}
		s.complete(k, cmp.Or(s.requests.abandoned, cq.ErrUnconfirmed))
	}
	s.requests.sweep()
}

// abandonRequests completes with err every request that waits for an
// acknowledgement, now or later.
func (s *Session) abandonRequests(err error) {
	s.requests.abandoned = cmp.Or(s.requests.abandoned, err)
	s.expireRequests(Never)
}
