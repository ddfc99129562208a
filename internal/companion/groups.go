//go:build linux

package companion

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/endpoint"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// groups are the memberships of the socket.
type groups struct {
	mu   sync.Mutex // held while the kernel is told
	list atomic.Pointer[[]udp.Membership]
	// exclusive says that the endpoint hears no group but these, and each only on
	// its interface.
	exclusive bool
}

var noGroups = new([]udp.Membership)

// openGroups joins the group that the socket is bound to, if any.
func (s *Socket) openGroups() error {
	s.groups.list.Store(noGroups)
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
	return !g.exclusive || !to.IsMulticast() || to.Is4() || slices.ContainsFunc(*g.list.Load(), func(m udp.Membership) bool {
		return m.Interface == link && m.Group == to.WithZone("")
	})
}

// MoveTo follows the making of a new interface called Options.Interface, and joins
// there the groups that went with the old one. Info tells of a socket that could not follow.
func (s *Socket) MoveTo(link *host.Link) {
	old := s.named.Swap(link).Index
	_ = s.Socket.MoveTo(link.Index, s.opts.SoleMember)
	s.settings.Store(nil)
	g := &s.groups
	g.mu.Lock()
	defer g.mu.Unlock()
	list := slices.Clone(*g.list.Load())
	for _, m := range list {
		if m.Interface == old {
			_ = s.Socket.SetMembership(m, false) // the socket still lists it
		}
	}
	for i, m := range list {
		if m.Interface == old {
			m.Interface = link.Index
			if s.Socket.SetMembership(m, true) == nil {
				list[i] = m
			}
		}
	}
	g.list.Store(&list)
}

// GroupsOnRings reports whether the rings carry the endpoint's groups.
func (s *Socket) GroupsOnRings() bool { return s.opts.SoleMember && s.groups.exclusive }

// AddGroups adds to t the groups on link that the rings carry and the socket would hear.
func (s *Socket) AddGroups(t *fastpath.Target, link int) {
	local, peer := s.Addrs()
	bound := local.Addr().WithZone("")
	if !s.GroupsOnRings() || peer.IsValid() && !bound.IsMulticast() {
		return
	}
	t.Sources = map[netip.AddrPort][]netip.Addr{}
	for _, m := range *s.groups.list.Load() {
		if m.Interface != link || !bound.IsUnspecified() && bound != m.Group {
			continue
		}
		group := netip.AddrPortFrom(m.Group, local.Port())
		if !slices.Contains(t.Locals, group) {
			t.Locals = append(t.Locals, group)
		}
		if m.Source.IsValid() {
			t.Sources[group] = append(t.Sources[group], m.Source)
		}
	}
}

// SetMembership is layer.Base's.
func (s *Socket) SetMembership(group, source netip.Addr, iface string, member bool) error {
	m, err := s.membership(group.Unmap(), source.Unmap(), iface)
	if err != nil {
		return err
	}
	g := &s.groups
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := s.Socket.SetMembership(m, member); err != nil {
		return explainMembership(err, member)
	}
	if m.Interface == 0 {
		if h, err := s.HostSoon(); err == nil {
			route, _ := h.Route(host.Flow{Dst: netip.AddrPortFrom(m.Group, 0)})
			m.Interface = route.Link
		}
	}
	// Leaving a group leaves all of its sources, and a source narrows a membership for any.
	list := slices.DeleteFunc(slices.Clone(*g.list.Load()), func(old udp.Membership) bool {
		return old.Group == m.Group && old.Interface == m.Interface && (old.Source == m.Source || !old.Source.IsValid() || !m.Source.IsValid())
	})
	if member {
		list = append(list, m)
	}
	g.list.Store(&list)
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
