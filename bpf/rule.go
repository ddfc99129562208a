package bpf

import (
	"fmt"
	"math"
	"net/netip"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

const maxVLAN = 4094

// Rule steers the datagrams for one unicast address and port. Zones are ignored.
// An unspecified address stands for those of its family in [Program.SetLocals].
//
// A rule with a VLAN matches frames with that tag. Since devices may strip tags
// before XDP runs, it also matches untagged frames, provided that it is the only
// rule for Local and that Local is not link-local, which VLANs tend to share.
type Rule struct {
	Local, Peer netip.AddrPort // zero Peer: any
	MAC         [6]byte        // the frame's destination
	VLAN        uint16         // 0: untagged

	// A frame from RX queue q goes to the socket registered at Base+q, if q is
	// less than Queues and the frame has at most MaxFrame bytes.
	Base, Queues, MaxFrame int
}

// Steer inserts r, or replaces the rule with its Local and VLAN.
func (p *Program) Steer(r Rule) error {
	r.Local, r.Peer = bare(r.Local), bare(r.Peer)
	return p.locked("steer "+r.Local.String(), func() error {
		if err := r.check(int(p.objs.Sockets.MaxEntries()), p.locals[r.VLAN] != nil); err != nil {
			return err
		}
		if p.users[r.Base] == 0 { // a new endpoint counts from zero
			if err := p.objs.Counters.Put(uint32(1+r.Base), make([]uint64, ebpf.MustPossibleCPU())); err != nil {
				return err
			}
		}
		if err := p.objs.Rules.Put(ruleKey(r.Local, r.VLAN), r.value()); err != nil {
			return err
		}
		p.forget(r.Local, r.VLAN)
		if p.rules[r.Local] == nil {
			p.rules[r.Local] = map[uint16]Rule{}
		}
		p.rules[r.Local][r.VLAN] = r
		p.users[r.Base]++
		return p.steerStripped(r.Local)
	})
}

// Unsteer removes the rule with that Local and VLAN, if there is one.
func (p *Program) Unsteer(local netip.AddrPort, vlan uint16) error {
	local = bare(local)
	return p.locked("unsteer "+local.String(), func() error {
		if _, ok := p.rules[local][vlan]; !ok {
			return nil
		}
		if err := remove(p.objs.Rules, ruleKey(local, vlan)); err != nil {
			return err
		}
		p.forget(local, vlan)
		return p.steerStripped(local)
	})
}

func (p *Program) forget(local netip.AddrPort, vlan uint16) {
	if old, ok := p.rules[local][vlan]; ok {
		p.users[old.Base]--
		delete(p.rules[local], vlan)
	}
	if len(p.rules[local]) == 0 {
		delete(p.rules, local)
	}
}

// steerStripped decides who gets local's untagged frames if no rule claims them.
func (p *Program) steerStripped(local netip.AddrPort) error {
	rules := p.rules[local]
	if _, claimed := rules[0]; claimed {
		return nil
	}
	if len(rules) == 1 && !local.Addr().IsLinkLocalUnicast() {
		for _, only := range rules {
			return p.objs.Rules.Put(ruleKey(local, 0), only.value())
		}
	}
	return remove(p.objs.Rules, ruleKey(local, 0))
}

func (r Rule) check(sockets int, hasLocals bool) error {
	var fault string
	switch a := r.Local.Addr(); {
	case a.IsUnspecified() && !hasLocals:
		fault = "Local is a wildcard, and SetLocals has not been called for its VLAN"
	case !a.IsUnspecified() && !a.IsGlobalUnicast() && !a.IsLinkLocalUnicast() && !a.IsLoopback():
		fault = "Local is not a unicast address"
	case r.Peer.IsValid() && r.Peer.Addr().Is4() != a.Is4():
		fault = "Local and Peer are of different families"
	case r.MAC[0]&1 != 0:
		fault = "MAC is not a unicast address"
	case r.VLAN > maxVLAN:
		fault = fmt.Sprintf("VLAN is over %d", maxVLAN)
	case r.Base < 0 || r.Base >= sockets || r.Queues < 0 || r.Queues > sockets-r.Base:
		fault = fmt.Sprintf("Base and Queues lie outside the %d sockets", sockets)
	case r.MaxFrame < 1:
		fault = "MaxFrame is not positive"
	default:
		return nil
	}
	return fmt.Errorf("%s: %w", fault, unix.EINVAL)
}

func (r Rule) value() steerRule {
	v := steerRule{
		Base: uint32(r.Base), Queues: uint32(r.Queues), MaxFrame: uint32(min(r.MaxFrame, math.MaxInt32)),
		Vlan: r.VLAN, Mac: r.MAC,
	}
	if r.Local.Addr().IsUnspecified() {
		v.Wildcard = 1
	}
	if r.Peer.IsValid() {
		v.Connected, v.PeerPort = 1, r.Peer.Port()
		v.Peer, _ = encodeAddr(r.Peer.Addr())
	}
	return v
}

func ruleKey(local netip.AddrPort, vlan uint16) steerRuleKey {
	addr, ipv6 := encodeAddr(local.Addr())
	return steerRuleKey{Addr: addr, Port: local.Port(), Vlan: vlan, Ipv6: uint32(ipv6)}
}

func encodeAddr(a netip.Addr) (field [16]byte, ipv6 uint16) {
	copy(field[:], a.AsSlice())
	if a.Is6() {
		ipv6 = 1
	}
	return field, ipv6
}

func bare(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port())
}
