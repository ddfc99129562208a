//go:build linux

package attach

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
)

// The slot of a bond, or of a VLAN on one, has no rings. It has the name, the traffic and
// the tc settings, and is the head of a slot for each member.

// head returns the slot of the interface that routes name.
func (sl *slot) head() *slot { return cmp.Or(sl.bond, sl) }

// device returns the link whose rings a slot stands for, or a VLAN on that.
func (sl *slot) device() *host.Link { return cmp.Or(sl.member, sl.link) }

// heldBy returns the rings of a head, or of its members.
func (s *supervisor) heldBy(head *slot) (list []*attachment) {
	for _, sl := range s.slots {
		if sl.head() == head && sl.held != nil {
			list = append(list, sl.held)
		}
	}
	return list
}

// carriers returns the slots that could have rings for a head: those of its members, of
// which some may not be among s.slots yet, or else itself. Members on standby come first,
// as attaching can make the bond fail over to them.
func (s *supervisor) carriers(head *slot) []*slot {
	h := s.socket.OpenHost()
	var active, standby []*slot
	for _, member := range fastpath.MembersOf(h, h.Current(head.link)) {
		sl := &slot{link: head.link, bond: head, member: member}
		if at := slices.IndexFunc(s.slots, func(old *slot) bool { return old.bond == head && old.member.Life == member.Life }); at >= 0 {
			sl = s.slots[at]
		}
		if member.Member.Active {
			active = append(active, sl)
		} else {
			standby = append(standby, sl)
		}
	}
	if active == nil && standby == nil {
		return []*slot{head}
	}
	return append(standby, active...)
}

// addCarriers is carriers that leaves them all among s.slots. It needs s.mu.
func (s *supervisor) addCarriers(sh *shift, head *slot) []*slot {
	list := s.carriers(head)
	for _, sl := range list {
		if !slices.Contains(s.slots, sl) {
			s.slots = append(s.slots, sl)
		}
		if sl.bond != nil {
			sh.bonded.Do(func() { go s.watchBonds(sh) })
		}
	}
	return list
}

// followMembers gives each member a slot, and takes it from those that have left and
// have no rings any more. It needs s.mu.
func (s *supervisor) followMembers(sh *shift) {
	var current []*slot
	for _, sl := range slices.Clone(s.slots) {
		if sl.bond == nil {
			current = append(current, s.addCarriers(sh, sl)...)
		}
	}
	s.slots = slices.DeleteFunc(s.slots, func(sl *slot) bool { return sl.bond != nil && sl.held == nil && !slices.Contains(current, sl) })
}

// watchBonds is a goroutine of its own, as the supervisor's can be attaching to one member
// for seconds while another fails. Sends follow a failover by their routes.
func (s *supervisor) watchBonds(sh *shift) {
	var steered []*host.Link
	for {
		changed := sh.host.Invalidated.Next() // which, unlike Changed, has no pause within a burst
		var devices []*host.Link
		for _, a := range s.held() {
			devices = append(devices, sh.host.Current(a.device))
		}
		if !slices.Equal(devices, steered) {
			steered = devices
			s.update(s.steerAll)
		}
		select {
		case <-changed:
		case <-sh.life.Done():
			return
		}
	}
}

// judgeBest returns a head's carrier in the best state, and its verdict. Any active member
// comes before the others.
func (s *supervisor) judgeBest(head *slot, home bool) (best *slot, v verdict) {
	var standby bool
	for _, sl := range s.carriers(head) {
		f := s.facts(sl)
		f.home = home
		other := decide(f)
		if best == nil || standby && !f.standby() || standby == f.standby() && other.state > v.state {
			best, v = sl, other
			standby = f.standby()
		}
	}
	return best, v
}

// memberRemark names an active member beside sl whose traffic the kernel carries, or is "".
func (s *supervisor) memberRemark(sl *slot) string {
	if sl.bond == nil {
		return ""
	}
	for _, other := range s.carriers(sl.bond) {
		f := s.facts(other)
		if v := decide(f); f.member != nil && !f.standby() && v.state != carrying {
			return fmt.Sprintf("the kernel carries the traffic of the member %s: %s", f.member.Name, oneLine(v.why.Error()))
		}
	}
	return ""
}

// standby reports that the slot is a member's whose frames the bond discards, which XDP
// would see before that.
func (f *facts) standby() bool { return f.member != nil && !f.member.Member.Active }

// hashObstacle returns why the member for a datagram cannot be known.
func (f *facts) hashObstacle() error {
	if f.bond == nil || f.bond.Bond.Mode != host.LACP || f.bond.Bond.Policy.Known() {
		return nil
	}
	return fmt.Errorf("the kernel has to send, as only it knows which member the hash policy %v chooses: run `ip link set %s type bond xmit_hash_policy layer3+4`",
		f.bond.Bond.Policy, advice.Quote(f.bond.Name))
}
