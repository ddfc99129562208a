//go:build linux

package admission

import (
	"sync/atomic"
	"time"

	"github.com/xdpfab/xdpfab/internal/ruleset"
)

const (
	// At each tick the keeper looks at the entries of perTick flows, or of as many as
	// get it round all of them in a lap.
	tick, perTick, lap = 40 * time.Millisecond, 16, 4 * time.Second
	// renewal is how often a flow in use has its entry prolonged. Conntrack takes a flow
	// for a stream after as long.
	renewal = 2 * time.Second
	// idleAfter is how long an admission outlasts its flow's last datagram.
	idleAfter = 5 * time.Second
	// lifetime bounds an inbound admission, should the keeper be held up.
	lifetime = idleAfter + renewal + 2*lap

	// askPause follows each askBurst of new flows.
	askBurst, askPause = 64, 5 * time.Millisecond
)

// admission is a flow of which a direction may take the rings.
type admission struct {
	used atomic.Bool // since it was renewed

	// The rest is the keeper's.
	flow     Flow
	judged   *ruleset.Flow // what verdicts are about, or nil
	verdicts [2]ruleset.Verdict
	open     [2]bool
	renewed  time.Time
}

func (a *admission) use() {
	if a != nil && !a.used.Load() {
		a.used.Store(true)
	}
}

// keeper is the goroutine that admits a gate's flows and follows their entries. It ends
// when there are none.
type keeper struct {
	*Gate
	round   []*admission // the one to look at next is first
	retries []candidate  // for the next tick
}

func (k *keeper) run() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for k.hasWork() {
		select {
		case <-k.wake:
			k.admitSome()
		case <-ticker.C:
			k.goRound()
		}
	}
}

func (k *keeper) hasWork() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.keeping = !k.ended.Load() && len(k.waiting)+len(k.round)+len(k.retries) > 0
	return k.keeping
}

func (k *keeper) admitSome() {
	k.mu.Lock()
	n := min(len(k.waiting), askBurst)
	some := k.waiting[:n]
	k.waiting = k.waiting[n:]
	k.mu.Unlock()
	for _, c := range some {
		k.admit(c)
	}
	if n == askBurst {
		time.Sleep(askPause)
		k.rouse()
	}
}

func (k *keeper) admit(c candidate) {
	a, known := k.admitted[c.flow]
	if !known {
		a = &admission{flow: c.flow, renewed: time.Now()}
	}
	if k.ended.Load() || !known && len(k.round) == maxAdmitted {
		return
	}
	wasInbound := a.open[inward]
	k.judge(a)
	if wasInbound && a.open[inward] && c.direction == inward { // the program's table may have lost it
		k.cfg.AdmitInbound(a.flow, lifetime)
	}
	if a.verdicts[c.direction].NeedsEntry && !c.retried { // its datagram may still be queued
		c.retried = true
		k.retries = append(k.retries, c)
	} else {
		k.note(a, c.direction)
	}
	if !known && a.open != [2]bool{} {
		k.round = append(k.round, a)
		k.mu.Lock()
		k.admitted[a.flow] = a
		k.mu.Unlock()
	}
}

// note keeps for Refusal what holds up a direction that is in use.
func (k *keeper) note(a *admission, inUse direction) {
	k.mu.Lock()
	refusals, opened := k.refusals, k.opened
	for d, v := range a.verdicts {
		if direction(d) == inUse || v.Obstacle == "" {
			k.refusals[d] = v.Obstacle
		}
	}
	k.opened = k.opened || a.open[inUse] && k.refusals == [2]string{}
	changed := refusals != k.refusals || opened != k.opened
	k.mu.Unlock()
	if changed {
		k.cfg.Changed()
	}
}

// judge walks the rules for a flow unless it is as it was, and opens or closes its directions.
func (k *keeper) judge(a *admission) {
	now, err := k.cfg.Describe(a.flow)
	switch {
	case err != nil:
		a.judged = nil
		a.verdicts = [2]ruleset.Verdict{{Obstacle: err.Error()}, {Obstacle: err.Error()}}
	case a.judged == nil || now != *a.judged:
		a.judged = new(now)
		for d := range a.verdicts {
			now.Inbound = direction(d) == inward
			a.verdicts[d] = k.cfg.Walk(now)
		}
	}
	k.setOpen(a, [2]bool{a.verdicts[inward].Obstacle == "", a.verdicts[outward].Obstacle == ""})
}

func (k *keeper) setOpen(a *admission, open [2]bool) {
	was := a.open
	a.open = open
	if was[inward] && !open[inward] { // first, as a reply that the socket sends makes a new entry
		k.cfg.AdmitInbound(a.flow, 0)
	}
	if open[outward] != was[outward] {
		k.cfg.Sending.Lock()
		if open[outward] {
			k.outbound[a.flow] = a
		} else {
			delete(k.outbound, a.flow)
			k.cfg.Closed()
		}
		k.cfg.Sending.Unlock()
	}
	if open[inward] && !was[inward] {
		k.cfg.AdmitInbound(a.flow, lifetime)
	}
}

func (k *keeper) goRound() {
	retries := k.retries
	k.retries = nil
	for _, c := range retries {
		k.admit(c)
	}
	flows := len(k.round)
	for range min(flows, max(perTick, flows/int(lap/tick)+1)) {
		a := k.round[0]
		k.round = k.round[1:]
		if k.ended.Load() {
			return
		}
		if k.keep(a, min(lap, time.Duration(flows/perTick)*tick)) {
			k.round = append(k.round, a)
			continue
		}
		k.mu.Lock()
		delete(k.admitted, a.flow)
		k.mu.Unlock()
	}
}

// keep reports whether a flow stays admitted. Its next turn is after wait.
func (k *keeper) keep(a *admission, wait time.Duration) bool {
	age, used := time.Since(a.renewed), a.used.Load()
	if !used && age > idleAfter {
		k.setOpen(a, [2]bool{})
		return false
	}
	k.judge(a)
	if a.open == [2]bool{} || !used || age < renewal {
		return a.open != [2]bool{}
	}
	a.renewed = time.Now()
	a.used.Store(false)
	if e := a.judged.Entry; e.Exists {
		k.cfg.Prolong(a.flow.Local, a.flow.Peer, e, renewal+wait)
	}
	if a.open[inward] {
		k.cfg.AdmitInbound(a.flow, lifetime)
	}
	k.cfg.Sending.Lock()
	defer k.cfg.Sending.Unlock()
	k.cfg.Closed() // so that the next send shows as a use
	return true
}
