package bpf

import (
	"errors"
	"net/netip"

	"github.com/cilium/ebpf"

	"github.com/xdpfab/xdpfab/internal/packet"
)

// binding holds the rules of one Local and VLAN by their place: a shared rule's
// Peer, or the zero value for the one rule of any other kind.
type binding = map[netip.AddrPort]Rule

func (r Rule) place() netip.AddrPort {
	if r.besideOthers() {
		return r.Peer
	}
	return netip.AddrPort{}
}

// Steer inserts r, or replaces the rule with its Local and VLAN. A Shared rule with
// a Peer replaces, and is replaced by, only another such with the same Peer.
func (p *Program) Steer(r Rule) error {
	r = r.canonical()
	return p.locked("steer "+r.Local.String(), func() error {
		if err := r.check(p.sockets(), p.hasLocals[r.VLAN]); err != nil {
			return err
		}
		if p.base(r.Base).rules == 0 { // a new endpoint counts from zero
			if err := p.objs.Counters.Put(uint32(1+r.Base), make([]uint64, ebpf.MustPossibleCPU())); err != nil {
				return err
			}
		}
		old, replaces := p.rules[r.Local][r.VLAN][r.place()]
		p.remember(r)
		if err := p.write(r); err != nil {
			if !replaces {
				return errors.Join(err, p.drop(r))
			}
			p.remember(old)
			return errors.Join(err, p.write(old))
		}
		if replaces {
			return p.retire(old.Base)
		}
		return nil
	})
}

// Unsteer removes the rule with that Local and VLAN, if there is one. It leaves the
// Shared rules that have a Peer.
func (p *Program) Unsteer(local netip.AddrPort, vlan uint16) error {
	local = packet.Bare(local)
	return p.locked("unsteer "+local.String(), func() error {
		if r, ok := p.rules[local][vlan][netip.AddrPort{}]; ok {
			return p.drop(r)
		}
		return nil
	})
}

// Remove removes the rule that equals r, if there is one. A rule that has replaced
// r stays.
func (p *Program) Remove(r Rule) error {
	r = r.canonical()
	return p.locked("unsteer "+r.Local.String(), func() error {
		if have, ok := p.rules[r.Local][r.VLAN][r.place()]; ok && have == r {
			return p.drop(r)
		}
		return nil
	})
}

func (p *Program) sockets() int { return int(p.objs.Sockets.MaxEntries()) }

func (p *Program) remember(r Rule) {
	p.forget(r)
	if p.rules[r.Local] == nil {
		p.rules[r.Local] = map[uint16]binding{}
	}
	if p.rules[r.Local][r.VLAN] == nil {
		p.rules[r.Local][r.VLAN] = binding{}
	}
	p.rules[r.Local][r.VLAN][r.place()] = r
	p.base(r.Base).rules++
}

// forget empties r's place.
func (p *Program) forget(r Rule) {
	byVLAN := p.rules[r.Local]
	if old, ok := byVLAN[r.VLAN][r.place()]; ok {
		p.base(old.Base).rules--
		delete(byVLAN[r.VLAN], r.place())
	}
	if len(byVLAN[r.VLAN]) == 0 {
		delete(byVLAN, r.VLAN)
	}
	if len(byVLAN) == 0 {
		delete(p.rules, r.Local)
	}
}

func (p *Program) drop(r Rule) error {
	p.forget(r)
	return errors.Join(p.write(r), p.retire(r.Base))
}

// retire ends the admissions of a base that has no rule left.
func (p *Program) retire(base int) error {
	if p.base(base).rules > 0 {
		return nil
	}
	return p.revoke(base)
}

// write makes the kernel's maps say what p.rules says of r's place.
func (p *Program) write(r Rule) (err error) {
	if r.besideOthers() {
		key := flowKey(r.Local, r.Peer, r.VLAN)
		if now, ok := p.rules[r.Local][r.VLAN][r.Peer]; ok {
			err = p.objs.Peers.Put(key, now.value())
		} else {
			err = remove(p.objs.Peers, key)
		}
	}
	if err == nil && r.VLAN != 0 {
		err = p.writeEntry(r.Local, r.VLAN, r.VLAN)
	}
	if err == nil {
		err = p.writeEntry(r.Local, 0, p.untagged(r.Local))
	}
	return err
}

// untagged returns the VLAN whose rules get local's untagged frames.
func (p *Program) untagged(local netip.AddrPort) uint16 {
	if a := local.Addr(); len(p.rules[local]) == 1 && !a.IsLinkLocalUnicast() && !a.IsMulticast() {
		for only := range p.rules[local] {
			return only
		}
	}
	return 0
}

// writeEntry gives local's frames with that tag to the rules of a VLAN.
func (p *Program) writeEntry(local netip.AddrPort, tag, vlan uint16) error {
	rules := p.rules[local][vlan]
	if len(rules) == 0 {
		return remove(p.objs.Rules, ruleKey(local, tag))
	}
	v := steerRule{Vlan: vlan, Flags: flagHasPeers | flagVacant}
	if r, ok := rules[netip.AddrPort{}]; ok {
		v = r.value()
		v.Flags |= flag(flagHasPeers, len(rules) > 1)
	}
	return p.objs.Rules.Put(ruleKey(local, tag), v)
}
