//go:build linux

package companion

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/endpoint"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// groups are the memberships of the socket.
type groups struct {
	telling sync.Mutex // held while the kernel is told
	// exclusive says that the endpoint hears no group but these, and each only on
	// its interface.
	exclusive bool

	mu     sync.RWMutex
	joined map[place]senders // changed under both locks
}

// place is a group on an interface.
type place struct {
	group netip.Addr
	link  int
}

// senders are those that a membership is for. None means any.
type senders map[netip.Addr]bool

// note records what the kernel has accepted. Leaving a group leaves all of its
// sources, and a source narrows a membership for any.
func (g *groups) note(m udp.Membership, member bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.joined == nil {
		g.joined = map[place]senders{}
	}
	at := place{m.Group, m.Interface}
	sources := g.joined[at]
	switch {
	case !m.Source.IsValid():
		sources = nil
	case !member:
		delete(sources, m.Source)
	case sources == nil:
		sources = senders{m.Source: true}
	default:
		sources[m.Source] = true
	}
	if member || len(sources) > 0 {
		g.joined[at] = sources
	} else {
		delete(g.joined, at)
	}
}

// on lists the memberships on an interface.
func (g *groups) on(link int) (list []udp.Membership) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for at, sources := range g.joined {
		if at.link != link {
			continue
		}
		if len(sources) == 0 {
			list = append(list, udp.Membership{Group: at.group, Interface: link})
		}
		for source := range sources {
			list = append(list, udp.Membership{Group: at.group, Source: source, Interface: link})
		}
	}
	return list
}

// openGroups joins the group that the socket is bound to, if any.
func (s *Socket) openGroups() error {
	bound := s.addrs.Load().Local.Addr()
	// An adopted socket's memberships are not to be known.
	s.groups.exclusive = s.opts.Adopt == nil && (bound.IsMulticast() || s.opts.SoleMember)
	if !s.groups.exclusive || !bound.IsMulticast() {
		return nil
	}
	return s.SetMembership(bound, netip.Addr{}, s.opts.Local.Addr().Zone(), true)
}

// hears makes up for the kernel, which takes an IPv6 socket's membership on one
// interface for one on all.
func (g *groups) hears(to netip.Addr, link int) bool {
	if !g.exclusive || !to.IsMulticast() || to.Is4() {
		return true
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
	_, joined := g.joined[place{to.WithZone(""), link}]
	return joined
}

// MoveTo follows the making of a new interface called Options.Interface, and joins
// there the groups that went with the old one. Info tells of a socket that could not follow.
func (s *Socket) MoveTo(link *host.Link) {
	old := s.named.Swap(link).Index
	_ = s.Socket.MoveTo(link.Index, s.opts.SoleMember)
	s.settings.Store(nil)
	g := &s.groups
	g.telling.Lock()
	defer g.telling.Unlock()
	list := g.on(old)
	for _, m := range list {
		_ = s.Socket.SetMembership(m, false) // the socket still lists it
	}
	for _, m := range list {
		moved := m
		moved.Interface = link.Index
		if s.Socket.SetMembership(moved, true) == nil {
			g.note(m, false)
			g.note(moved, true)
		}
	}
}

// GroupsOnRings reports whether the rings carry the endpoint's groups.
func (s *Socket) GroupsOnRings() bool { return s.opts.SoleMember && s.groups.exclusive }

// onRings returns the address under which the rings carry a group, if they do and the
// socket would hear it.
func (s *Socket) onRings(group netip.Addr) (netip.AddrPort, bool) {
	local, peer := s.Addrs()
	bound := local.Addr().WithZone("")
	heard := bound == group || bound.IsUnspecified() && !peer.IsValid()
	return netip.AddrPortFrom(group, local.Port()), heard && s.GroupsOnRings()
}

// AddGroups adds to t the groups on link that the rings carry and the socket would hear.
func (s *Socket) AddGroups(t *fastpath.Target, link int) {
	if !s.GroupsOnRings() {
		return
	}
	t.Sources = map[netip.AddrPort][]netip.Addr{}
	for _, m := range s.groups.on(link) {
		group, carried := s.onRings(m.Group)
		if !carried {
			continue
		}
		if t.Sources[group] == nil {
			t.Locals = append(t.Locals, group)
		}
		if m.Source.IsValid() {
			t.Sources[group] = append(t.Sources[group], m.Source)
		}
	}
}

// Group is the part of what AddGroups adds for link that a change of one membership
// can have touched. It reports whether that concerns the rings.
func (s *Socket) Group(group, source netip.Addr, link int) (fastpath.Group, bool) {
	group = group.Unmap().WithZone("")
	source = source.Unmap().WithZone("")
	local, carried := s.onRings(group)
	g := &s.groups
	g.mu.RLock()
	defer g.mu.RUnlock()
	sources, joined := g.joined[place{group, link}]
	return fastpath.Group{Local: local, Joined: joined, Limited: len(sources) > 0, Source: source, Listed: sources[source]}, carried
}

// SetMembership is layer.Base's.
func (s *Socket) SetMembership(group, source netip.Addr, iface string, member bool) error {
	m, err := s.membership(group.Unmap(), source.Unmap(), iface)
	if err != nil {
		return err
	}
	g := &s.groups
	g.telling.Lock()
	defer g.telling.Unlock()
	if err := s.Socket.SetMembership(m, member); err != nil {
		return explainMembership(err, member)
	}
	if m.Interface == 0 {
		if h, err := s.HostSoon(); err == nil {
			route, _ := h.Route(host.Flow{Dst: netip.AddrPortFrom(m.Group, 0)})
			m.Interface = route.Link
		}
	}
	g.note(m, member)
	return nil
}

func (s *Socket) membership(group, source netip.Addr, iface string) (m udp.Membership, err error) {
	switch {
	case !group.IsMulticast():
		return m, advice.Add(syscall.EINVAL, "the address is no multicast group: use one in 224.0.0.0/4 or ff00::/8")
	case !s.Socket.Carries(group):
		return m, endpoint.ErrFamily
	case source.IsValid() && (source.Is4() != group.Is4() || source.IsMulticast() || source.IsUnspecified()):
		return m, advice.Add(syscall.EINVAL, fmt.Sprintf("%v cannot send to %v: give a unicast source of the group's family", source, group))
	case iface == "":
		iface = group.Zone()
	}
	m = udp.Membership{Group: group.WithZone(""), Source: source.WithZone("")}
	if m.Interface, err = s.scope(iface); err == nil && s.opts.SoleMember && m.Interface != s.namedIndex() {
		err = advice.Add(syscall.EINVAL, "with Config.SoleMember the endpoint hears only Config.Interface: open another endpoint for "+iface)
	}
	return m, err
}

func explainMembership(err error, member bool) error {
	switch {
	case errors.Is(err, syscall.ENODEV):
		return advice.Add(err, "no route leads to the group: name an interface")
	case errors.Is(err, syscall.EADDRINUSE), member && errors.Is(err, syscall.EADDRNOTAVAIL):
		return advice.Add(err, "the endpoint is in that group already")
	case errors.Is(err, syscall.EADDRNOTAVAIL), !member && errors.Is(err, syscall.EINVAL):
		return advice.Add(err, "the endpoint is not in that group on that interface")
	case errors.Is(err, syscall.ENOBUFS), errors.Is(err, syscall.ENOMEM):
		return advice.Add(err, "the socket has as many groups or sources as the host allows: raise net.ipv4.igmp_max_memberships, igmp_max_msf or net.core.optmem_max")
	}
	return err
}
