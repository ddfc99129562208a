package bpf

import (
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/packet"
)

// SetGroupSources replaces the senders that a rule with Sources takes for the group
// and port in local. They outlast the rule, until a call with none. All groups
// together may have 4,096; after an error the kernel gets those not yet set.
func (p *Program) SetGroupSources(local netip.AddrPort, vlan uint16, sources []netip.Addr) error {
	local = packet.Bare(local)
	return p.locked("set sources of "+local.String(), func() error {
		if !local.Addr().IsMulticast() || vlan > maxVLAN {
			return fmt.Errorf("not a group, or VLAN %d is over %d: %w", vlan, maxVLAN, unix.EINVAL)
		}
		want := make(map[netip.Addr]bool, len(sources))
		for _, a := range sources {
			a = a.Unmap().WithZone("")
			if a.BitLen() != local.Addr().BitLen() {
				return fmt.Errorf("%v is not of the group's family: %w", a, unix.EINVAL)
			}
			want[a] = true
		}
		return p.replaceGroupSources(local, vlan, want)
	})
}

func (p *Program) replaceGroupSources(local netip.AddrPort, vlan uint16, want map[netip.Addr]bool) error {
	group := ruleKey(local, vlan)
	if p.groups[group] == nil {
		p.groups[group] = map[netip.Addr]bool{}
	}
	have := p.groups[group]
	for a := range have {
		if want[a] {
			continue
		}
		if err := remove(p.objs.GroupSources, flowKey(local, netip.AddrPortFrom(a, 0), vlan)); err != nil {
			return err
		}
		delete(have, a)
	}
	for a := range want {
		if have[a] {
			continue
		}
		if err := p.objs.GroupSources.Put(flowKey(local, netip.AddrPortFrom(a, 0), vlan), true); err != nil {
			return err
		}
		have[a] = true
	}
	if len(have) == 0 {
		delete(p.groups, group)
	}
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
