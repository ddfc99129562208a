package fastpath

import (
	"net/netip"
	"os"
)

// Group is how one group, and one of its sources, now stand in a lease's Target.
type Group struct {
	Local   netip.AddrPort
	Joined  bool       // it is among Locals
	Limited bool       // it has Sources
	Source  netip.Addr // may be zero
	Listed  bool       // Source is among them
}

// SteerGroup amends the last Steer, which was not for a shared socket, at a cost that
// does not grow with the Target. After an error only another Steer sets things right.
func (l *Lease) SteerGroup(g Group) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.released {
		return os.ErrClosed
	}
	s := &l.steering
	if g.Limited && g.Source.IsValid() {
		s.limit(g.Local)
		if err := l.device.program.SetGroupSource(g.Local, s.model.VLAN, g.Source, g.Listed); err != nil {
			return err
		}
	}
	if err := l.claimGroup(g); err != nil {
		return err
	}
	if !g.Limited && s.limited[g.Local] {
		l.forgetSources(g.Local)
	}
	return nil
}

func (l *Lease) claimGroup(g Group) error {
	s := &l.steering
	key := ruleKey{device: l.device, vlan: s.model.VLAN, local: g.Local}
	steered.Lock()
	defer steered.Unlock()
	if !g.Joined {
		s.claims.withdraw(key)
		return nil
	}
	if rule := s.rule(g.Local, g.Limited); s.claims.rules[key] != rule {
		return s.claims.claim(key, rule)
	}
	return nil
}

func (s *steering) limit(group netip.AddrPort) {
	if s.limited == nil {
		s.limited = map[netip.AddrPort]bool{}
	}
	s.limited[group] = true
}

func (l *Lease) forgetSources(group netip.AddrPort) {
	_ = l.device.program.SetGroupSources(group, l.steering.model.VLAN, nil) // which fails only once the program is closed
	delete(l.steering.limited, group)
}
