package bpf

import (
	"net/netip"
)

// maxLocals bounds the prefixes of all VLANs together.
const maxLocals = 1 << 16

// SetLocals replaces the addresses that the wildcard rules of one VLAN stand for, which
// have to be unicast. The longest matching prefix decides, and no match means false.
// After an error the kernel gets the frames for those not yet set.
func (p *Program) SetLocals(vlan uint16, verdicts map[netip.Prefix]bool) error {
	return p.changeSlowly("set locals", func() error {
		if err := checkPrefixes(vlan, verdicts); err != nil {
			return err
		}
		err := p.locals.replace(p.objs.Locals, vlan, verdicts, localValue)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.hasLocals[vlan] = true
		return err
	})
}

func localValue(prefix netip.Prefix) uint8 {
	const local, untaggedToo = 1, 2 // as in maps.h
	if prefix.Addr().IsLinkLocalUnicast() {
		return local
	}
	return local | untaggedToo
}
