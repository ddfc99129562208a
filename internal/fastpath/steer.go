package fastpath

import (
	"cmp"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/packet"
)

// Target is the traffic that a lease asks for.
type Target struct {
	MAC    [6]byte
	Locals []netip.AddrPort // an unspecified address stands for all of its family
	// Sources limits those of Locals that are groups and that it has.
	Sources map[netip.AddrPort][]netip.Addr
	Peer    netip.AddrPort // zero: any
	Queues  int            // the first of RX, which somebody reads
	Gated   bool           // only the flows that Admit names
	Stamp   bool           // see bpf.Rule
	Shared  *SharedSocket  // nil without SO_REUSEPORT
}

// steering is what a lease has put in the program.
type steering struct {
	rules   []bpf.Rule
	sources map[netip.AddrPort][]netip.Addr
	shared  *SharedSocket
}

// Steer makes the program send this lease t's traffic and nothing else. What it
// fails to steer stays with the kernel.
func (l *Lease) Steer(t Target) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.released {
		return os.ErrClosed
	}
	maxFrame, _ := l.maxFrames(l.pool.plan.frameSize)
	var rules []bpf.Rule
	for _, local := range t.Locals {
		rules = append(rules, bpf.Rule{
			Local: local, Peer: packet.Bare(t.Peer), MAC: t.MAC, VLAN: l.filter.link.VLAN, Base: l.base(), Queues: t.Queues, MaxFrame: maxFrame,
			Gated: t.Gated, Stamp: t.Stamp, Sources: len(t.Sources[local]) > 0,
		})
	}
	s := &l.steering
	if s.shared = cmp.Or(t.Shared, s.shared); s.shared != nil {
		return l.steerShared(rules, t.Queues)
	}
	l.steeredAt.Store(int32(l.base()))
	l.queues.Store(int32(t.Queues))
	return l.steerAlone(rules, t.Sources)
}

func (l *Lease) steerShared(rules []bpf.Rule, queues int) error {
	s := &l.steering
	if slices.Equal(rules, s.rules) {
		return nil
	}
	m := member{lease: l, rules: rules}
	for _, rx := range l.rx[:queues] {
		m.fds = append(m.fds, rx.FD)
	}
	err := s.shared.steer(m)
	if s.rules = rules; err != nil {
		s.rules = []bpf.Rule{{}} // which equals nothing, so that the next call acts
	}
	l.device.host.Invalidated.Notify() // the others' Info may have changed
	return err
}

func (l *Lease) steerAlone(rules []bpf.Rule, sources map[netip.AddrPort][]netip.Addr) (err error) {
	s, program, vlan := &l.steering, l.device.program, l.filter.link.VLAN
	for group, list := range sources {
		if !slices.Equal(list, s.sources[group]) {
			err = cmp.Or(err, program.SetGroupSources(group, vlan, list))
		}
	}
	if err != nil {
		rules, sources = nil, nil
	}
	s.rules = slices.DeleteFunc(s.rules, func(old bpf.Rule) bool {
		return !slices.ContainsFunc(rules, func(r bpf.Rule) bool { return r.Local == old.Local }) && l.device.dropRule(old) == nil
	})
	for _, rule := range rules {
		if slices.Contains(s.rules, rule) {
			continue
		}
		s.rules = slices.DeleteFunc(s.rules, func(old bpf.Rule) bool { return old.Local == rule.Local })
		if failure := l.device.putRule(rule); failure != nil {
			err = cmp.Or(err, failure, l.device.dropRule(rule))
			continue
		}
		s.rules = append(s.rules, rule)
	}
	for group := range s.sources {
		if sources[group] == nil {
			_ = program.SetGroupSources(group, vlan, nil)
		}
	}
	s.sources = maps.Clone(sources)
	return err
}

// rivals has the rules for each address, the one in force last. There are two while
// a process hands a socket from one of its endpoints to another.
var rivals = struct {
	sync.Mutex
	rules map[ruleKey][]bpf.Rule
}{rules: map[ruleKey][]bpf.Rule{}}

func (d *device) putRule(r bpf.Rule) error { return d.setRule(r, true) }

func (d *device) dropRule(r bpf.Rule) error { return d.setRule(r, false) }

func (d *device) setRule(r bpf.Rule, wanted bool) error {
	rivals.Lock()
	defer rivals.Unlock()
	key := ruleKey{device: d, vlan: r.VLAN, local: r.Local}
	list := slices.DeleteFunc(rivals.rules[key], func(other bpf.Rule) bool { return other.Base == r.Base })
	if wanted {
		list = append(list, r)
	}
	if len(list) == 0 {
		delete(rivals.rules, key)
		return d.program.Unsteer(r.Local, r.VLAN)
	}
	rivals.rules[key] = list
	return d.program.Steer(list[len(list)-1])
}

// Queues is how many RX queues are steered to the lease.
func (l *Lease) Queues() int { return int(l.queues.Load()) }

// Admit is bpf.Program.Admit for the lease's Gated traffic.
func (l *Lease) Admit(local, peer netip.AddrPort, renew, until time.Duration) error {
	return l.device.program.Admit(int(l.steeredAt.Load()), l.filter.link.VLAN, local, peer, renew, until)
}

// Revoke ends all that Admit has admitted.
func (l *Lease) Revoke() error { return l.device.program.Revoke(int(l.steeredAt.Load())) }
