package bpf

import (
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// prefixSets mirrors an LPM trie of verdicts, by VLAN.
type prefixSets map[uint16]map[netip.Prefix]bool

func checkPrefixes(vlan uint16, verdicts map[netip.Prefix]bool) error {
	if vlan > maxVLAN {
		return fmt.Errorf("VLAN %d: %w", vlan, unix.EINVAL)
	}
	for prefix := range verdicts {
		if !prefix.IsValid() || prefix != prefix.Masked() {
			return fmt.Errorf("%v is not a masked prefix: %w", prefix, unix.EINVAL)
		}
	}
	return nil
}

// replace gives one VLAN other verdicts. The trie has 0 for false, and what yes returns for true.
func (s prefixSets) replace(trie *ebpf.Map, vlan uint16, want map[netip.Prefix]bool, yes func(netip.Prefix) uint8) error {
	if s[vlan] == nil {
		s[vlan] = map[netip.Prefix]bool{}
	}
	have := s[vlan]
	// The first round only tightens: it adds refusals and drops permissions.
	// The second loosens, with every new refusal already in force.
	for _, verdict := range []bool{false, true} {
		for prefix, v := range want {
			if old, ok := have[prefix]; v != verdict || ok && old == v {
				continue
			}
			var value uint8
			if v {
				value = yes(prefix)
			}
			if err := trie.Put(prefixKey(vlan, prefix), value); err != nil {
				return err
			}
			have[prefix] = v
		}
		for prefix, v := range have {
			if _, keep := want[prefix]; keep || v == verdict {
				continue
			}
			if err := remove(trie, prefixKey(vlan, prefix)); err != nil {
				return err
			}
			delete(have, prefix)
		}
	}
	return nil
}

func prefixKey(vlan uint16, prefix netip.Prefix) steerPrefixKey {
	const exactBits = 32 // Vlan and Ipv6
	addr, ipv6 := encodeAddr(prefix.Addr())
	return steerPrefixKey{Bits: uint32(exactBits + prefix.Bits()), Vlan: vlan, Ipv6: ipv6, Addr: addr}
}
