package bpf

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// MaxSources is how many prefixes all VLANs together may have.
const MaxSources = 1 << 16

const (
	// The map allocates on demand. It has room for an old and a new set at
	// once, and for passAll on every VLAN.
	sourceEntries = 2*MaxSources + 2*(maxVLAN+1)
)

var passAll = map[netip.Prefix]bool{
	netip.PrefixFrom(netip.IPv4Unspecified(), 0): false,
	netip.PrefixFrom(netip.IPv6Unspecified(), 0): false,
}

// SetSources replaces the verdicts on source addresses for the rules of one
// VLAN. The longest matching prefix decides: false leaves the frame to the
// kernel, and no match means true. A source that both the old and the new set
// refuse is refused throughout the call.
//
// If all VLANs together would have over MaxSources prefixes, the kernel gets all of
// this VLAN's frames until a set fits. That is no error.
func (p *Program) SetSources(vlan uint16, verdicts map[netip.Prefix]bool) error {
	return p.under(&p.slowMu, "set sources", func() error {
		err := p.setSources(vlan, verdicts)
		p.mu.Lock()
		defer p.mu.Unlock()
		return errors.Join(err, p.emptyCache())
	})
}

func (p *Program) setSources(vlan uint16, verdicts map[netip.Prefix]bool) error {
	if vlan > maxVLAN {
		return fmt.Errorf("VLAN %d: %w", vlan, unix.EINVAL)
	}
	for prefix := range verdicts {
		if !prefix.IsValid() || prefix != prefix.Masked() {
			return fmt.Errorf("%v is not a masked prefix: %w", prefix, unix.EINVAL)
		}
	}
	total := len(verdicts)
	for other, set := range p.sources {
		if other != vlan {
			total += len(set)
		}
	}
	if total > MaxSources && len(verdicts) > 0 {
		verdicts = passAll
	}
	if err := p.replaceSources(vlan, verdicts); err != nil {
		return errors.Join(err, p.replaceSources(vlan, passAll))
	}
	return nil
}

func (p *Program) replaceSources(vlan uint16, want map[netip.Prefix]bool) error {
	if p.sources[vlan] == nil {
		p.sources[vlan] = map[netip.Prefix]bool{}
	}
	have := p.sources[vlan]
	// The first round only tightens: it adds refusals and drops permissions.
	// The second loosens, with every new refusal already in force.
	for _, verdict := range []bool{false, true} {
		for prefix, v := range want {
			if old, ok := have[prefix]; v != verdict || ok && old == v {
				continue
			}
			if err := p.objs.Sources.Put(sourceKey(vlan, prefix), v); err != nil {
				return err
			}
			have[prefix] = v
		}
		for prefix, v := range have {
			if _, keep := want[prefix]; keep || v == verdict {
				continue
			}
			if err := remove(p.objs.Sources, sourceKey(vlan, prefix)); err != nil {
				return err
			}
			delete(have, prefix)
		}
	}
	return nil
}

func sourceKey(vlan uint16, prefix netip.Prefix) steerSourceKey {
	const exactBits = 32 // Vlan and Ipv6
	addr, ipv6 := encodeAddr(prefix.Addr())
	return steerSourceKey{Bits: uint32(exactBits + prefix.Bits()), Vlan: vlan, Ipv6: ipv6, Addr: addr}
}
