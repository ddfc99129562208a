package fastpath

import (
	"cmp"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/packet"
)

// wanted returns the members that ask for each rule, by slot. A rule without members
// leaves a socket's traffic to the kernel, where another's rule would take it.
func (p *sharedPort) wanted() map[ruleKey][]member {
	want, links := map[ruleKey][]member{}, map[ruleKey]bool{}
	for _, group := range p.groups {
		for _, s := range group {
			for _, m := range s.members {
				for _, r := range m.rules {
					key := ruleKey{m.lease.device, r.VLAN, r.Local, r.Peer}
					want[key] = append(want[key], m)
					links[ruleKey{device: key.device, vlan: key.vlan}] = true
				}
			}
		}
	}
	for key, members := range want {
		// As in the kernel, IPv4 sockets come before dual-stack ones.
		is4 := func(m member) bool { return m.socket.bound.Addr().Is4() }
		if slices.ContainsFunc(members, is4) {
			members = slices.DeleteFunc(members, func(m member) bool { return !is4(m) })
			want[key] = members
		}
		slices.SortFunc(members, func(a, b member) int { return a.lease.share.slot - b.lease.share.slot })
	}
	for key := range links {
		for _, group := range p.groups {
			for _, s := range group {
				key.local, key.peer = packet.Bare(s.local), packet.Bare(s.peer)
				if _, ok := want[key]; !ok && (key.local.Addr().IsGlobalUnicast() || key.local.Addr().IsLinkLocalUnicast()) {
					want[key] = nil
				}
			}
		}
	}
	return want
}

// reconcile makes the programs, and the kernel's choice of a socket, what the
// port's sockets want.
func (p *sharedPort) reconcile() (err error) {
	rules := map[ruleKey]bpf.Rule{}
	dealt := map[netip.AddrPort][][]member{}
	for key, members := range p.wanted() {
		rule := bpf.Rule{Local: key.local, Peer: key.peer, VLAN: key.vlan, MaxFrame: 1}
		if len(members) > 0 {
			var failure error
			rule, failure = deal(key, members)
			if failure != nil {
				err, rule.Queues = failure, 0
			}
		}
		rule.Shared = true
		rules[key] = rule
		if len(members) > 1 && key.local.Addr().Is4() == members[0].socket.bound.Addr().Is4() && !key.peer.IsValid() {
			bound := members[0].socket.bound
			dealt[bound] = append(dealt[bound], members)
		}
	}
	err = cmp.Or(err, p.claims.replace(rules))
	for bound, group := range p.groups {
		if program := chooser(group, dealt[bound]); !slices.Equal(program, p.choices[bound]) {
			p.choices[bound] = program
			group[0].sharer.Choose(program)
		}
	}
	return err
}

// deal gives queue q to member q modulo their number, at the first member's base.
func deal(key ruleKey, members []member) (bpf.Rule, error) {
	first := members[0]
	rule := first.rules[slices.IndexFunc(first.rules, func(r bpf.Rule) bool { return r.Local == key.local })]
	for _, m := range members {
		other := m.rules[0]
		rule.Queues = min(rule.Queues, other.Queues)
		rule.Gated = rule.Gated || slices.ContainsFunc(m.rules, func(r bpf.Rule) bool { return r.Local == key.local && r.Gated })
		rule.Stamp = rule.Stamp || other.Stamp
	}
	for i, m := range members {
		m.lease.steeredAt.Store(int32(rule.Base))
		m.lease.queues.Store(int32((rule.Queues + len(members) - 1 - i) / len(members)))
	}
	if len(members) == 1 && !first.lease.dealing {
		return rule, nil
	}
	first.lease.dealing = len(members) > 1
	for q := range first.queues {
		taker := first
		if q < rule.Queues {
			taker = members[q%len(members)]
		}
		if err := key.device.program.Forward(rule.Base+q, taker.lease.base()); err != nil {
			return rule, err
		}
	}
	return rule, nil
}

// chooser returns a classic BPF program that gives a datagram to the socket whose
// endpoint has its queue, so that a flow keeps its endpoint when the kernel carries
// it. dealt has the members on each interface.
func chooser(group []*SharedSocket, dealt [][]member) (program []unix.SockFilter) {
	const (
		load  = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		equal = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		give  = unix.BPF_RET | unix.BPF_K
		alu   = unix.BPF_ALU

		ancillary = 1<<32 - 0x1000 // SKF_AD_OFF
		ifindex   = ancillary + 8
		queue     = ancillary + 24

		byHash = 1<<32 - 1 // no socket's number, so the kernel chooses
	)
	slices.SortFunc(dealt, func(a, b []member) int { return a[0].lease.TX.Interface - b[0].lease.TX.Interface })
	for _, members := range dealt {
		n, first := uint32(len(members)), members[0].lease
		// A driver records the queue plus one.
		block := []unix.SockFilter{{Code: load, K: queue}, {Code: alu | unix.BPF_ADD, K: n - 1}}
		if first.Veth() {
			block = queueBySender(slices.MinFunc(members, func(a, b member) int { return a.queues - b.queues }).queues)
		}
		block = append(block, unix.SockFilter{Code: alu | unix.BPF_MOD, K: n})
		for i, m := range members {
			block = append(block, unix.SockFilter{Code: equal, K: uint32(i), Jf: 1}, unix.SockFilter{Code: give, K: uint32(slices.Index(group, m.socket))})
		}
		block = append(block, unix.SockFilter{Code: give, K: byHash})
		program = append(program,
			unix.SockFilter{Code: load, K: ifindex}, unix.SockFilter{Code: equal, K: uint32(first.TX.Interface), Jt: 1},
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JA, K: uint32(len(block))})
		program = append(program, block...)
	}
	if program == nil {
		return nil
	}
	return append(program, unix.SockFilter{Code: give, K: byHash})
}

// queueBySender computes what dealt in steer.c does for a Roaming rule.
func queueBySender(queues int) []unix.SockFilter {
	const (
		load, alu   = unix.BPF_LD | unix.BPF_ABS, unix.BPF_ALU
		toX         = unix.BPF_MISC | unix.BPF_TAX
		header      = 1<<32 - 0x100000 // SKF_NET_OFF
		goldenRatio = 0x9e3779b1
	)
	v4 := []unix.SockFilter{
		{Code: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH, K: header},
		{Code: unix.BPF_LD | unix.BPF_IND | unix.BPF_H, K: header}, {Code: toX},
		{Code: load | unix.BPF_W, K: header + 12},
	}
	v6 := []unix.SockFilter{
		{Code: load | unix.BPF_H, K: header + 40}, {Code: toX},
		{Code: load | unix.BPF_W, K: header + 20},
		{Code: unix.BPF_JMP | unix.BPF_JA, K: uint32(len(v4))},
	}
	version := []unix.SockFilter{
		{Code: load | unix.BPF_B, K: header},
		{Code: unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K, K: 6 << 4, Jf: uint8(len(v6))},
	}
	// The address is in A by now, and the port in X.
	hash := []unix.SockFilter{
		{Code: alu | unix.BPF_MUL, K: goldenRatio}, {Code: alu | unix.BPF_ADD | unix.BPF_X}, {Code: alu | unix.BPF_MUL, K: goldenRatio},
		{Code: alu | unix.BPF_RSH, K: 16}, {Code: alu | unix.BPF_MOD, K: uint32(max(queues, 1))},
	}
	return slices.Concat(version, v6, v4, hash)
}
