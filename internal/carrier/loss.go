//go:build linux

package carrier

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host"
)

// noteLosses retires the attachments whose interface or program is gone.
func (s *selector) noteLosses() {
	for _, c := range slices.Clone(s.candidates) {
		link := s.b.host.Current(c.link)
		switch {
		case c.gone:
			s.findSuccessor(c)
		case link.Life.Ended.Load():
			if s.loseLink(c); s.ended == nil {
				s.findSuccessor(c)
			}
		case c.held != nil && c.held.lease.Detached():
			s.retire(c, cmp.Or(c.held.lease.Eviction(), errDetached(link)))
			s.update(func() { c.lasting = true })
		}
	}
}

// findSuccessor moves c to a new interface of its name, if there is one.
func (s *selector) findSuccessor(c *candidate) {
	if c.name == "" {
		return
	}
	successor, err := s.b.host.LinkByName(c.name)
	if err != nil || s.candidateOn(successor) != nil {
		return
	}
	if named := s.b.named.Load(); named != nil && named.Life == c.link.Life {
		s.b.moveTo(successor)
		s.out.readSettings(true)
	}
	s.update(func() { *c = candidate{link: successor, name: c.name} })
}

// loseLink goes on if the endpoint makes sense without c's interface, and fails it
// for good if not.
func (s *selector) loseLink(c *candidate) {
	why := errGone(c.link)
	err := advice.Add(syscall.ENODEV, why.Error()+": open a new endpoint")
	if s.ended == nil && !s.outlives(c) {
		s.update(func() { s.ended = err })
		s.out.end(err)
		for _, other := range s.candidates {
			s.retire(other, why)
		}
		s.in.end(err)
		s.cancel()
	}
	s.retire(c, why)
	s.update(func() {
		if c.gone, c.failure = true, why; c.name == "" {
			s.candidates = slices.DeleteFunc(s.candidates, func(other *candidate) bool { return other == c })
		}
		if c == s.home {
			s.obstacle = why
		}
	})
}

// outlives reports whether the endpoint has a use without c's interface.
func (s *selector) outlives(c *candidate) bool {
	if s.b.opts.SurviveOutages {
		return true
	}
	a := s.b.addrs.Load()
	route, _ := s.b.host.Route(host.Flow{Dst: netip.AddrPortFrom(a.local.Addr().WithZone(""), 0), Link: a.scope})
	if a.scope == c.link.Index || !a.local.Addr().IsUnspecified() && route.Kind != syscall.RTN_LOCAL {
		return false
	}
	return s.b.named.Load() == nil || slices.ContainsFunc(s.candidates, func(other *candidate) bool { return !other.link.Life.Ended.Load() })
}

// retire moves c's traffic to the companion. What is queued still leaves, and what
// is unread is still read.
func (s *selector) retire(c *candidate, why error) {
	var a *attachment
	s.update(func() {
		if c.held != nil && s.last == nil {
			a, c.held, c.failure = c.held, nil, why
			a.unsteer()
		}
	})
	if a == nil {
		return
	}
	s.out.removeRing(a.link, fmt.Errorf("%w: %w", syscall.ENODEV, why))
	a.lease.Quiesce()
	a.release(s.in, true)
}
