//go:build linux

package attach

import "net/netip"

// regroup is readdress for a change of one membership. No verdict depends on that, so
// it takes no review, and touches no other group.
func (s *supervisor) regroup(group, source netip.Addr) {
	if !s.socket.GroupsOnRings() {
		return
	}
	var failed bool
	s.update(func() {
		for _, a := range s.heldLocked() {
			g, carried := s.socket.Group(group, source, a.link.Index)
			// What the program had refused may fit now.
			if a.troubled() || carried && a.receiving && a.lease.SteerGroup(g) != nil {
				failed = true
			}
		}
	})
	if failed {
		s.readdress()
	}
}
