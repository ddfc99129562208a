//go:build linux

package ruleset

import (
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// conntrackPriority is where conntrack runs, in prerouting and output.
	conntrackPriority = -200
	// maxDepth is the kernel's limit on jumps.
	maxDepth = 16
	// maxVisits bounds a walk, whose ways can multiply with each jump.
	maxVisits = 1 << 20
)

// The final verdicts.
const drop, accept = 0, 1

// The values of `ct state`.
const (
	stateEstablished = 1 << 1
	stateNew         = 1 << 3
	stateUntracked   = 1 << 6
)

// walker follows all ways through the rules at once. Where they part, what a rule
// changes afterwards is known only as far as the old and the new value agree.
type walker struct {
	rules   *Ruleset
	flow    Flow
	headers headers
	replied bool // conntrack is taken to have seen a reply

	hook      hook
	mark      word
	untracked bool
	state     uint32 // 0 while it is unknown
	looked    bool   // conntrack has had its turn
	racing    bool   // conntrack has the chain's priority, so either may be first
	tied      bool   // so has another chain
	parted    bool   // some way through this base chain does not lead here
	narrower  bool   // a narrower flow might have gone another way

	singles bool           // peers that a rule turns away are left out of the flow
	except  []netip.Prefix // those peers
	astray  bool           // they include those whose routes leave through another link

	run    run
	visits int
	result Verdict
}

// Walk judges one direction of a flow.
func (r *Ruleset) Walk(f Flow) Verdict {
	if !f.Local.IsValid() || !f.Peer.IsValid() || f.Local.Addr().Is4() != f.Peer.Addr().Is4() {
		return Verdict{Obstacle: "the flow's addresses are not of one family"}
	}
	v := r.walkStates(f)
	if v.Obstacle == "" && f.Entry.Exists && !f.Entry.Any {
		v.Obstacle = r.throughEntry(f, v)
	}
	return v
}

// walkStates allows for the first reply, which changes the state at any moment.
func (r *Ruleset) walkStates(f Flow) Verdict {
	v := r.walk(f, f.Entry.Replied())
	if v.Obstacle != "" || !f.Entry.Exists || f.Entry.Replied() {
		return v
	}
	later := r.walk(f, true)
	later.Particular = later.Particular || v.Particular
	return later
}

func (r *Ruleset) walk(f Flow, replied bool) Verdict {
	return (&walker{rules: r, flow: f, replied: replied}).walk()
}

func (w *walker) walk() Verdict {
	f := &w.flow
	w.untracked = f.Untracked
	w.headers.fill(f)
	way := []hook{ingress, prerouting, input}
	if !f.Inbound {
		way = []hook{output, postrouting, egress}
		w.mark = exactly(f.Mark)
	}
	for _, w.hook = range way {
		if !w.passHook() {
			break
		}
	}
	return w.result
}

// refuse returns false, as do the methods below once the proof has failed.
func (w *walker) refuse(obstacle string) bool {
	w.result = Verdict{Obstacle: obstacle, General: !w.narrower}
	return false
}

func (w *walker) passHook() bool {
	chains := slices.DeleteFunc(slices.Clone(w.rules.hooked[w.hook]), func(c *chain) bool { return !c.table.sees(w.flow.ipv6()) })
	conntrackHere := w.hook == prerouting || w.hook == output
	for len(chains) > 0 {
		priority, n := chains[0].priority, 1
		for n < len(chains) && chains[n].priority == priority {
			n++
		}
		w.racing = conntrackHere && priority == conntrackPriority
		if conntrackHere && priority > conntrackPriority && !w.passConntrack() || !w.passEquals(chains[:n]) {
			return false
		}
		chains = chains[n:]
	}
	return !conntrackHere || w.passConntrack()
}

func (w *walker) passConntrack() bool {
	f := &w.flow
	w.looked = true
	switch {
	case w.untracked:
		w.state = stateUntracked
	case f.ipv6() && !w.rules.tracks6, !f.ipv6() && !w.rules.tracks4:
	case !f.Entry.Exists:
		w.result = Verdict{Obstacle: "conntrack tracks the flow, and has no entry for it", NeedsEntry: true}
		return false
	case w.replied:
		w.state = stateEstablished
	case f.Entry.Inbound == f.Inbound:
		w.state = stateNew
	default:
		w.result = Verdict{Obstacle: "conntrack has yet to see a reply", NeedsEntry: true}
		return false
	}
	return true
}

// passEquals takes chains of one priority. Their order is unknown, so it repeats them
// until each has met every mark that the others may set.
func (w *walker) passEquals(chains []*chain) bool {
	w.tied = len(chains) > 1
	for {
		before := w.mark
		for _, c := range chains {
			if !w.passBase(c) {
				return false
			}
		}
		if !w.tied || w.mark == before {
			return true
		}
	}
}

func (w *walker) passBase(c *chain) bool {
	if c.nat && !w.meetsNAT() {
		return true
	}
	if (w.hook == ingress || w.hook == egress) && !c.isOn(w.flow.LinkName) {
		if w.flow.Stacked && (c.drops || len(c.rules) > 0) {
			return w.refuse(fmt.Sprintf("%v may be on an interface below %s", c, w.flow.LinkName))
		}
		return true
	}
	// A NAT chain runs at the priority of NAT, whatever its own, and only until one has acted.
	w.parted = c.nat || c.table.owned
	mark := w.mark
	returns, ok := w.passChain(c, 0)
	switch {
	case ok && returns && c.drops:
		return w.refuse(fmt.Sprintf("the policy of %v may drop the flow", c))
	case ok && c.nat && w.mark != mark:
		return w.refuse(fmt.Sprintf("%v may mark the flow", c))
	}
	return ok
}

// meetsNAT reports whether NAT chains may still see the flow. They see the first
// datagram, and those before a reply if the entry is older than they are.
func (w *walker) meetsNAT() bool {
	done := uint32(SrcNATDone)
	if w.hook == prerouting || w.hook == output {
		done = DstNATDone
	}
	return !w.untracked && !w.replied && w.flow.Entry.Status&done == 0
}

// passChain reports whether some way leaves c without a final verdict.
func (w *walker) passChain(c *chain, depth int) (returns, ok bool) {
	for i := range c.rules {
		r := &c.rules[i]
		w.visits++
		if depth > maxDepth || w.visits > maxVisits {
			return false, w.blame(c, r, "has more ways through it than can be followed")
		}
		match, verdicts, fault := w.try(r)
		if fault != "" {
			return false, w.blame(c, r, fault)
		}
		goesOn := match != yes || len(verdicts) == 0
		for _, v := range verdicts {
			leaves, stays, ok := w.follow(c, r, v, depth)
			if !ok {
				return false, false
			}
			returns, goesOn = returns || leaves, goesOn || stays
		}
		if !goesOn {
			return returns, true
		}
	}
	return true, true
}

// follow reports whether a verdict may lead back to c's caller, or to c's next rule.
func (w *walker) follow(c *chain, r *rule, v verdict, depth int) (leaves, stays, ok bool) {
	switch {
	case v.code == accept:
		return false, false, true
	case v.code == unix.NFT_CONTINUE, v.code == unix.NFT_BREAK:
		return false, true, true
	case v.code == unix.NFT_RETURN:
		return true, false, true
	case v.code == unix.NFT_JUMP && v.chain != nil:
		stays, ok = w.passChain(v.chain, depth+1)
		return false, stays, ok
	case v.code == unix.NFT_GOTO && v.chain != nil:
		leaves, ok = w.passChain(v.chain, depth+1)
		return leaves, false, ok
	case v.code == drop:
		return false, false, w.blame(c, r, "may drop the flow")
	}
	return false, false, w.blame(c, r, "has a verdict that only the kernel can carry out")
}

func (w *walker) blame(c *chain, r *rule, fault string) bool {
	return w.refuse(r.in(c) + " " + fault)
}

// try runs a rule's steps. With a match, the datagram gets one of the verdicts.
func (w *walker) try(r *rule) (match truth, verdicts []verdict, fault string) {
	run := &w.run
	run.begin(w)
	for _, s := range r.steps {
		run.peer, run.nextPeer = run.nextPeer, peerBits{}
		s(run)
		if run.match == no {
			return no, nil, ""
		}
		if run.fault != "" || run.verdicts != nil {
			break
		}
	}
	if w.leavesOutSuspects() {
		return no, nil, ""
	}
	if run.fault != "" || run.verdicts != nil {
		unsure := run.match == maybe || len(run.verdicts) > 1
		w.parted = w.parted || unsure
		w.narrower = w.narrower || unsure && run.vague
	}
	return run.match, run.verdicts, run.fault
}
