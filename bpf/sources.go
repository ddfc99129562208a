package bpf

import (
	"errors"
	"net/netip"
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
	return p.changeSlowly("set sources", func() error {
		return p.setSources(vlan, verdicts)
	})
}

func (p *Program) setSources(vlan uint16, verdicts map[netip.Prefix]bool) error {
	if err := checkPrefixes(vlan, verdicts); err != nil {
		return err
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
	return p.sources.replace(p.objs.Sources, vlan, want, func(netip.Prefix) uint8 { return 1 })
}
