//go:build linux

package attach

import (
	"time"

	"github.com/xdpfab/xdpfab/internal/host"
)

// The first look of a shift comes soon, as a wildcard has to find where its traffic is.
const firstLook, lookInterval = 10 * time.Millisecond, 50 * time.Millisecond

// looks measures an endpoint's traffic on each interface. It does so only while the
// socket has some, or the endpoint has something to give back.
type looks struct {
	next     time.Time // zero while there is nothing to measure
	at       time.Time
	busyAt   time.Time // of the endpoint as a whole
	sent     uint64
	received uint64 // by the socket
}

// begin starts a shift. busy says that the meter has started it.
func (l *looks) begin(s *supervisor, busy bool) {
	l.at, l.sent = time.Now(), s.core.Sent().Accepted
	_, l.received = s.core.Received()
	if busy {
		l.busyAt, l.next = l.at, l.at.Add(firstLook)
	}
}

// look reports whether a slot has earned the rings, or has ceased to.
func (l *looks) look(s *supervisor, sh *shift) (news bool) {
	now := time.Now()
	if l.next.IsZero() && sh.stirred.Load() {
		l.begin(s, false)
		l.next = now.Add(lookInterval)
	}
	if l.next.IsZero() || now.Before(l.next) {
		return false
	}
	before := *l
	l.begin(s, false)
	seconds, stirred := l.at.Sub(before.at).Seconds(), sh.stirred.Swap(false)
	sent, received := l.sent-before.sent, max(l.received, before.received)-before.received
	bySocket := s.whereTrafficIs(sh.host, sent, received)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last != nil {
		return false
	}
	if s.recent.update(s.core) {
		s.changed.Notify()
	}
	if float64(sent+received) >= busyRate*seconds {
		l.busyAt = now
	}
	news, earning := s.credit(sh.host, bySocket, seconds, now)
	l.next = time.Time{}
	if stirred || earning || !s.eager {
		l.next = now.Add(lookInterval)
	}
	return news
}

// earns reports whether traffic can get the endpoint rings where it has not asked for them.
func (s *supervisor) earns() bool {
	return s.opts.Interface == "" && !s.opts.RequireXDP && !s.opts.KernelOnly
}

// whereTrafficIs deals counts of datagrams to interfaces, by index. It goes by a recent
// one in each direction. 0 stands for the home.
func (s *supervisor) whereTrafficIs(h *host.Host, sent, received uint64) map[int]uint64 {
	if a := s.socket.Where(); a.Peer.IsValid() || !a.Local.Addr().IsUnspecified() || !s.earns() {
		return map[int]uint64{0: sent + received}
	}
	counts := map[int]uint64{int(s.socket.Link.Load()): received}
	if peer := s.core.LastPeer(); sent > 0 && peer.IsValid() {
		counts[s.core.Route(peer).Interface] += sent
	}
	for index := range counts {
		if _, err := h.Link(index); err != nil {
			delete(counts, index)
		}
	}
	return counts
}

// credit gives each slot its rate. It also reports whether one has rings to give back.
func (s *supervisor) credit(h *host.Host, counts map[int]uint64, seconds float64, now time.Time) (news, earning bool) {
	if !s.earns() {
		return false, false
	}
	for index, n := range counts {
		if index == 0 || float64(n) < busyRate*seconds {
			continue
		}
		if link, err := h.Link(index); err == nil {
			s.addSlot(link)
		}
	}
	for _, sl := range s.slots {
		if sl.bond != nil {
			continue
		}
		n := counts[sl.link.Index]
		if sl == s.home {
			n += counts[0]
		}
		held := s.heldBy(sl)
		for _, a := range held {
			n += a.newlyReceived()
		}
		wasBusy := now.Sub(sl.busyAt) < idleAfter
		sl.noteRate(float64(n)/seconds, now)
		for _, a := range held {
			a.lease.SetRate(sl.rate)
		}
		earned := held != nil && !s.asked(sl)
		news = news || !wasBusy && (sl.busyAt.Equal(now) || earned)
		earning = earning || earned
	}
	return news, earning
}

func (sl *slot) noteRate(rate float64, now time.Time) {
	const weight = 0.25 // of one look
	if sl.busyAt.IsZero() || sl.rate == 0 {
		sl.rate = rate
	}
	sl.rate += weight * (rate - sl.rate)
	if rate >= busyRate {
		sl.busyAt = now
	}
}
