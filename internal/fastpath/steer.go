package fastpath

import (
	"cmp"
	"net/netip"
	"os"
	"slices"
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
	// Gated4 and Gated6 limit a family to the flows that Admit names.
	Gated4, Gated6 bool
	// Except are sources that the kernel is to get, for the link's other leases too.
	Except []netip.Prefix
	Yields bool          // see bpf.Rule
	Stamp  bool          // see bpf.Rule
	Shared *SharedSocket // nil without SO_REUSEPORT
}

// steering is what a lease has put in the program.
type steering struct {
	claims         claims   // empty with a shared socket, whose port makes the claims
	model          bpf.Rule // what all its rules have in common
	gated4, gated6 bool
	except         []netip.Prefix
	limited        map[netip.AddrPort]bool // the groups that have sources in the program

	shared *SharedSocket
	asked  []bpf.Rule // of shared, in the last call
	failed bool       // that call did, so the next may not be left out
}

func (s *steering) rule(local netip.AddrPort, limited bool) bpf.Rule {
	r := s.model
	r.Local, r.Sources = local, limited
	r.Gated = s.gated4
	if packet.Bare(local).Addr().Is6() {
		r.Gated = s.gated6
	}
	return r
}

// Steer makes the program send this lease t's traffic and nothing else. What it
// fails to steer stays with the kernel.
func (l *Lease) Steer(t Target) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.released {
		return os.ErrClosed
	}
	// No rule is ever without the exceptions that it was made with.
	s := &l.steering
	if slices.Equal(s.except, t.Except) {
		return l.steer(t)
	}
	s.except = slices.Concat(s.except, t.Except)
	err := l.device.setExcept(l, s.except)
	if err != nil {
		t = Target{Shared: t.Shared}
	}
	s.except = t.Except
	return cmp.Or(err, l.steer(t), l.device.setExcept(l, s.except))
}

func (l *Lease) steer(t Target) error {
	maxFrame, _ := l.maxFrames(l.pool.plan.frameSize)
	s := &l.steering
	s.gated4, s.gated6 = t.Gated4, t.Gated6
	s.model = bpf.Rule{
		Peer: packet.Bare(t.Peer), MAC: t.MAC, VLAN: l.filter.link.VLAN, Base: l.base(), Queues: t.Queues, MaxFrame: maxFrame,
		Stamp: t.Stamp, Yields: t.Yields, Roaming: l.Veth() && t.Queues > 1,
	}
	var rules []bpf.Rule
	for _, local := range t.Locals {
		rules = append(rules, s.rule(local, len(t.Sources[local]) > 0))
	}
	s.shared = cmp.Or(t.Shared, s.shared)
	if s.shared != nil {
		return l.steerShared(rules, t.Queues)
	}
	l.steeredAt.Store(int32(l.base()))
	l.queues.Store(int32(t.Queues))
	return l.steerAlone(rules, t.Sources)
}

func (l *Lease) steerShared(rules []bpf.Rule, queues int) error {
	s := &l.steering
	if !s.failed && slices.Equal(rules, s.asked) {
		return nil
	}
	err := s.shared.steer(member{lease: l, rules: rules, queues: queues})
	s.asked = rules
	s.failed = err != nil
	l.device.host.Invalidated.Notify() // the others' Info may have changed
	return err
}

func (l *Lease) steerAlone(rules []bpf.Rule, sources map[netip.AddrPort][]netip.Addr) (err error) {
	s := &l.steering
	program, vlan := l.device.program, l.filter.link.VLAN
	for group, list := range sources {
		s.limit(group)
		err = cmp.Or(err, program.SetGroupSources(group, vlan, list))
	}
	if err != nil {
		rules, sources = nil, nil
	}
	want := map[ruleKey]bpf.Rule{}
	for _, rule := range rules {
		want[ruleKey{device: l.device, vlan: rule.VLAN, local: rule.Local}] = rule
	}
	steered.Lock()
	err = cmp.Or(err, s.claims.replace(want))
	steered.Unlock()
	for group := range s.limited {
		if sources[group] == nil {
			l.forgetSources(group)
		}
	}
	return err
}

// Queues is how many RX queues are steered to the lease.
func (l *Lease) Queues() int { return int(l.queues.Load()) }

// Admit is bpf.Program.Admit for the lease's gated traffic.
func (l *Lease) Admit(local, peer netip.AddrPort, lasts time.Duration) error {
	return l.device.program.Admit(int(l.steeredAt.Load()), l.filter.link.VLAN, local, peer, lasts)
}

// Revoke ends all that Admit has admitted.
func (l *Lease) Revoke() error { return l.device.program.Revoke(int(l.steeredAt.Load())) }
