package bpf

import (
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/packet"
)

// SetGroupSources replaces the senders that a rule with Sources takes for the group
// and port in local. They outlast the rule, until a call with none. All groups
// together may have 4,096; after an error the kernel gets those not yet set.
func (p *Program) SetGroupSources(local netip.AddrPort, vlan uint16, sources []netip.Addr) error {
	return p.editGroup(local, vlan, sources, func(g groupSources, sources map[netip.Addr]bool) error {
		for a := range g.have {
			if err := g.set(a, sources[a]); err != nil {
				return err
			}
		}
		return g.setAll(sources, true)
	})
}

// SetGroupSource adds one sender to those of SetGroupSources, or takes one away.
func (p *Program) SetGroupSource(local netip.AddrPort, vlan uint16, source netip.Addr, listed bool) error {
	return p.editGroup(local, vlan, []netip.Addr{source}, func(g groupSources, sources map[netip.Addr]bool) error {
		return g.setAll(sources, listed)
	})
}

// editGroup checks the arguments, and calls edit with the sources as a set.
func (p *Program) editGroup(local netip.AddrPort, vlan uint16, sources []netip.Addr, edit func(groupSources, map[netip.Addr]bool) error) error {
	local = packet.Bare(local)
	return p.locked("set sources of "+local.String(), func() error {
		if !local.Addr().IsMulticast() || vlan > maxVLAN {
			return fmt.Errorf("not a group, or VLAN %d is over %d: %w", vlan, maxVLAN, unix.EINVAL)
		}
		set := make(map[netip.Addr]bool, len(sources))
		for _, a := range sources {
			a = a.Unmap().WithZone("")
			if a.BitLen() != local.Addr().BitLen() {
				return fmt.Errorf("%v is not of the group's family: %w", a, unix.EINVAL)
			}
			set[a] = true
		}
		key := ruleKey(local, vlan)
		if p.groups[key] == nil {
			p.groups[key] = map[netip.Addr]bool{}
		}
		err := edit(groupSources{p.objs.GroupSources, local, vlan, p.groups[key]}, set)
		if len(p.groups[key]) == 0 {
			delete(p.groups, key)
		}
		return err
	})
}

// groupSources are one group's entries in the kernel's map.
type groupSources struct {
	table *ebpf.Map
	local netip.AddrPort
	vlan  uint16
	have  map[netip.Addr]bool
}

func (g groupSources) setAll(sources map[netip.Addr]bool, listed bool) error {
	for a := range sources {
		if err := g.set(a, listed); err != nil {
			return err
		}
	}
	return nil
}

func (g groupSources) set(source netip.Addr, listed bool) error {
	if g.have[source] == listed {
		return nil
	}
	key := flowKey(g.local, netip.AddrPortFrom(source, 0), g.vlan)
	if listed {
		if err := g.table.Put(key, true); err != nil {
			return err
		}
		g.have[source] = true
		return nil
	}
	if err := remove(g.table, key); err != nil {
		return err
	}
	delete(g.have, source)
	return nil
}

// groupMAC follows RFC 1112 and RFC 2464.
func groupMAC(group netip.Addr) [6]byte {
	a := group.As16()
	if group.Is4() {
		return [6]byte{0x01, 0x00, 0x5e, a[13] & 0x7f, a[14], a[15]}
	}
	return [6]byte{0x33, 0x33, a[12], a[13], a[14], a[15]}
}
