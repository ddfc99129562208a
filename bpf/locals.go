package bpf

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// maxLocals bounds the addresses of all VLANs together.
const maxLocals = 1 << 16

// SetLocals replaces the unicast addresses that the wildcard rules of one VLAN
// stand for. After an error the kernel gets the frames for those not yet set.
func (p *Program) SetLocals(vlan uint16, addrs []netip.Addr) error {
	want := make(map[netip.Addr]bool, len(addrs))
	for _, a := range addrs {
		want[a.Unmap().WithZone("")] = true
	}
	// One address at a time, so that a rule never waits for thousands.
	var gone []netip.Addr
	err := p.locked("set locals", func() error {
		if vlan > maxVLAN {
			return fmt.Errorf("VLAN %d: %w", vlan, unix.EINVAL)
		}
		if p.locals[vlan] == nil {
			p.locals[vlan] = map[netip.Addr]bool{}
		}
		for a := range p.locals[vlan] {
			if !want[a] {
				gone = append(gone, a)
			}
			delete(want, a)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, a := range gone {
		err = errors.Join(err, p.setLocal(vlan, a, false))
	}
	for a := range want {
		if err == nil {
			err = p.setLocal(vlan, a, true)
		}
	}
	return err
}

func (p *Program) setLocal(vlan uint16, a netip.Addr, own bool) error {
	return p.locked("set local "+a.String(), func() error {
		key := ruleKey(netip.AddrPortFrom(a, 0), vlan)
		if !own {
			delete(p.locals[vlan], a)
			return remove(p.objs.Locals, key)
		}
		if !unicast(a) {
			return fmt.Errorf("not a unicast address: %w", unix.EINVAL)
		}
		err := p.objs.Locals.Put(key, !a.IsLinkLocalUnicast())
		if err == nil {
			p.locals[vlan][a] = true
		}
		return err
	})
}
