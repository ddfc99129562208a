//go:build linux

package attach

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
)

// slot is an interface on which the endpoint has, or might have, rings. The goroutine
// changes it under the supervisor's lock, and reads it without.
type slot struct {
	link *host.Link
	name string // what the program called it; empty if a route, an address or traffic chose it
	held *attachment

	// These are set only in the slot of a bond's member, whose link is its head's.
	bond   *slot
	member *host.Link

	history
}

// history is what a slot has learnt that cannot be read again at once.
type history struct {
	busyAt  time.Time // when its traffic last earned the rings
	rate    float64   // of that, in datagrams a second
	shaping string    // why tc rules out the rings, for an endpoint that obeys

	failure  error      // of the last try, or why the rings were lost
	failedOn *host.Link // as it was then; a change is worth a try
	retryAt  time.Time  // zero: only Attach tries again
	patience time.Duration
	freeFrom time.Time // since when an interface that was taken has been free, or zero
}

func (s *supervisor) slotOn(link *host.Link) *slot {
	for _, sl := range s.slots {
		if sl.link.Life == link.Life && sl.bond == nil {
			return sl
		}
	}
	return nil
}

// addSlot returns link's slot, which may be new.
func (s *supervisor) addSlot(link *host.Link) *slot {
	sl := s.slotOn(link)
	if sl == nil {
		sl = &slot{link: link}
		s.slots = append(s.slots, sl)
	}
	return sl
}

func (s *supervisor) asked(sl *slot) bool {
	sl = sl.head()
	return sl.name != "" || sl == s.home && (s.opts.RequireXDP || s.opts.Pin != "")
}

func (s *supervisor) held() []*attachment {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.heldLocked()
}

func (s *supervisor) heldLocked() (list []*attachment) {
	for _, sl := range s.slots {
		if sl.held != nil {
			list = append(list, sl.held)
		}
	}
	return list
}

// facts reads those of a slot, or with nil those of the endpoint alone. It needs s.mu
// and an open host, and waits for no lock of the kernel's.
func (s *supervisor) facts(sl *slot) *facts {
	h := s.socket.OpenHost()
	f := &facts{
		now: time.Now(), opts: &s.opts, addrs: s.socket.Where(), families: s.families(), settings: s.socket.Settings(),
		groups: s.socket.GroupsOnRings(), deaf: s.deaf, own: s.own, wall: s.wallFacts(),
	}
	if f.addrs.Peer.IsValid() {
		f.path = s.core.Route(netip.AddrPort{})
	} else if port := s.socket.Port; port != nil {
		f.crowded = !port.Alone()
	}
	if sl == nil {
		return f
	}
	f.link, f.history = h.Current(sl.link), sl.history
	f.busyAt, f.shaping = sl.head().busyAt, sl.head().shaping
	f.gone = f.link.Life.Ended.Load()
	if sl.member != nil {
		f.bond, f.member = cmp.Or(h.BondOf(f.link), f.link), h.Current(sl.member) // a VLAN outlives its bond for a moment
	}
	f.wall.port = s.portOn(f)
	f.home, f.asked = sl.head() == s.home, s.asked(sl)
	if f.path.Interface != f.link.Index && f.path.Interface != 0 {
		f.pathLink = h.LinkName(f.path.Interface)
	}
	if f.shaping != "" && s.wall.watcher != nil {
		f.unread = s.wall.watcher.ShapingFailure(f.link)
	}
	if sl.held != nil {
		f.lease = sl.held.facts(f.link)
		if f.member != nil || f.link.SlaveKind == "bond" { // joining or leaving a bond ends the rings
			_, f.unfit = fastpath.DeviceOf(h, f.link, f.member)
		}
		return f
	}
	device, unfit := fastpath.DeviceOf(h, f.link, f.member)
	f.unfit = unfit
	if unfit == nil {
		f.resets = fastpath.ResetsLink(h, device)
	}
	return f
}

// families returns the unspecified address of each family that the socket carries.
func (s *supervisor) families() []netip.Addr {
	return slices.DeleteFunc([]netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}, func(a netip.Addr) bool { return !s.socket.Carries(a) })
}

// findHome returns the interface of the endpoint's ordinary traffic: that of
// Options.Interface, else of the route to the peer, else of the bound address. With
// RequireXDP the first choice stands. It returns nil if there is none at the moment.
func (s *supervisor) findHome(f *facts, own *host.Addresses) (link *host.Link) {
	h := s.socket.OpenHost()
	if s.home != nil && (s.socket.Named() != nil || s.opts.RequireXDP && !s.home.link.Life.Ended.Load()) {
		return s.home.link
	}
	var indexes []int
	switch only := cmp.Or(f.addrs.Scope, f.settings.Device); {
	case f.addrs.Peer.IsValid() && f.path.Err == nil:
		indexes = []int{f.path.Interface}
	case f.addrs.Peer.IsValid():
	case only != 0:
		indexes = []int{only}
	case own != nil:
		indexes = own.Links[f.addrs.Local.Addr()]
	}
	for _, index := range indexes { // of several it prefers the home
		if link == nil || s.home != nil && s.home.link.Index == index {
			link, _ = h.Link(index)
		}
	}
	return link
}

// judgeHome returns the best carrier of the slot that is the home or is going to be, and
// its verdict. That slot may be nil, or not yet among s.slots.
func (s *supervisor) judgeHome(own *host.Addresses) (*slot, verdict) {
	f, home := s.facts(nil), s.home
	if link := s.findHome(f, own); link != nil {
		home = cmp.Or(s.slotOn(link), &slot{link: link})
	}
	if home == nil {
		return nil, verdict{state: blocked, why: f.homeless(s.earns())}
	}
	return s.judgeBest(home, true)
}

// homeless says why an endpoint has no home.
func (f *facts) homeless(earns bool) error {
	local := f.addrs.Local.Addr()
	switch why := cmp.Or(f.path.Err, f.addressObstacle()); {
	case f.opts.KernelOnly:
		return errKernelOnly
	case why != nil:
		return why
	case f.addrs.Peer.IsValid():
		return advice.Add(syscall.ENODEV, "the route's interface is gone")
	case !local.IsUnspecified():
		return advice.Add(syscall.EINVAL, fmt.Sprintf("no interface has the address %v: set Config.Interface", local))
	case earns && f.crowded:
		return errCrowded
	case earns:
		return errQuiet
	}
	return advice.Add(syscall.EINVAL, "a wildcard address names no interface to attach to: set Config.Interface, or listen on one address")
}

// fail notes a failure, and that the next try is after pause, or with 0 that there is none.
func (h *history) fail(err error, on *host.Link, pause time.Duration) {
	h.failure, h.failedOn = err, on
	h.retryAt = time.Time{}
	if pause > 0 {
		h.retryAt = time.Now().Add(pause)
	}
}
