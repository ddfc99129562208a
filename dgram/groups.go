package dgram

import "net/netip"

// JoinGroup makes an endpoint on a wildcard address receive a multicast group
// on the named interface. An empty name means Config.Interface, or else the
// interface of the group's route. The kernel socket carries group traffic, unless
// Config.SoleMember is set.
func (e *Endpoint) JoinGroup(group netip.Addr, iface string) error {
	return e.wrap("join", netip.AddrPortFrom(group, 0), e.base.SetMembership(group, netip.Addr{}, iface, true))
}

// LeaveGroup undoes JoinGroup, and every JoinSourceGroup of that group.
func (e *Endpoint) LeaveGroup(group netip.Addr, iface string) error {
	return e.wrap("leave", netip.AddrPortFrom(group, 0), e.base.SetMembership(group, netip.Addr{}, iface, false))
}

// JoinSourceGroup is JoinGroup for what one source sends. Call it again for more
// sources. On a group that is joined for any source, it ends that.
func (e *Endpoint) JoinSourceGroup(group, source netip.Addr, iface string) error {
	return e.setSource("join", group, source, iface, true)
}

// LeaveSourceGroup undoes JoinSourceGroup.
func (e *Endpoint) LeaveSourceGroup(group, source netip.Addr, iface string) error {
	return e.setSource("leave", group, source, iface, false)
}

func (e *Endpoint) setSource(op string, group, source netip.Addr, iface string, member bool) error {
	err := invalid("the source is the zero Addr: give one, or use JoinGroup and LeaveGroup for any")
	if source.IsValid() {
		err = e.base.SetMembership(group, source, iface, member)
	}
	return e.wrap(op, netip.AddrPortFrom(group, 0), err)
}
