//go:build linux

package admission

import (
	"fmt"
	"slices"
	"time"
)

const (
	// Conntrack does not announce what becomes of an entry that is older than the
	// subscription. So at each tick the keeper looks at those of the flows that rest on
	// theirs, which are at most maxWatched.
	tick, maxWatched = 20 * time.Millisecond, 256
	// A flow in use is judged again and has its entry prolonged after renewal, when conntrack
	// takes it for a stream. With many flows that takes longer, up to lap.
	renewal, lap = 2 * time.Second, 4 * time.Second
	// idleAfter is how long an admission outlasts its flow's last datagram.
	idleAfter = 5 * time.Second
	// lifetime bounds an inbound admission, should the keeper be held up.
	lifetime = idleAfter + renewal + 2*lap

	// repaying is how many uses renew an admission in a crowded gate.
	repaying = 4

	// Each tick allows that many questions about new flows. One that admits nothing saves
	// nothing, and counts inVain more.
	questions, inVain = 256, 31
)

var tooManyWatched = fmt.Sprintf("the rules let it through only while conntrack has its entry, and the endpoint has %d such flows already", maxWatched)

// keeper is the goroutine that admits a gate's flows and follows their entries. It ends
// when there are none.
type keeper struct {
	*Gate
	round   []*admission // the one to look at next is first
	watched []*admission // of those
	retries []candidate  // for the next tick
	credit  int          // the questions that are left in this tick
}

func (k *keeper) run() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for k.hasWork() {
		wake := k.wake
		if k.credit <= 0 {
			wake = nil
		}
		select {
		case <-wake:
			k.admitNext()
		case <-ticker.C:
			k.goRound()
		}
	}
}

// hasWork counts spent credit as work, since a new keeper would have all of it.
func (k *keeper) hasWork() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.noteSize()
	k.keeping = !k.ended.Load() && (len(k.waiting)+len(k.round)+len(k.retries) > 0 || k.credit < questions)
	return k.keeping
}

// admitNext takes only one flow, so that no crowd of new ones holds up a tick.
func (k *keeper) admitNext() {
	k.mu.Lock()
	if len(k.waiting) == 0 {
		k.mu.Unlock()
		return
	}
	c := k.waiting[0]
	k.waiting = k.waiting[1:]
	k.mu.Unlock()
	k.credit--
	if !k.admit(c) {
		k.credit -= inVain
	}
	k.rouse()
}

// admit reports whether the candidate's direction is open.
func (k *keeper) admit(c candidate) bool {
	a, known := k.admitted[c.flow]
	if !known {
		a = &admission{flow: c.flow, renewed: time.Now()}
	}
	if k.ended.Load() || !known && len(k.round) == maxAdmitted {
		return false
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
		if a.judged.Entry.Exists && a.left <= k.wait() { // its timeout is short
			k.cfg.Prolong(a.flow.Local, a.flow.Peer, a.judged.Entry, k.wait())
		}
		k.enqueue(a)
		k.mu.Lock()
		k.admitted[a.flow] = a
		k.mu.Unlock()
	}
	return a.open[c.direction]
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

// judge opens or closes a flow's directions.
func (k *keeper) judge(a *admission) {
	a.judge(&k.cfg)
	if a.restsOnEntry() && !a.watched && len(k.watched) < maxWatched {
		a.watched = true
		k.watched = append(k.watched, a)
	}
	unwatched := a.restsOnEntry() && !a.watched
	if unwatched && (!a.begins[inward] || a.proven() != [2]bool{true, true}) {
		a.refuse(tooManyWatched)
	}
	a.onlyAnswers.Store(unwatched)
	k.setOpen(a, a.proven())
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
		}
		k.cfg.Moving()
		k.cfg.Sending.Unlock()
	}
	if open[inward] && !was[inward] {
		k.cfg.AdmitInbound(a.flow, lifetime)
	}
}

// wait is the time until a flow's next turn.
func (k *keeper) wait() time.Duration {
	return min(lap, renewal+time.Duration(len(k.round))*100*time.Microsecond)
}

func (k *keeper) enqueue(a *admission) {
	a.due = time.Now().Add(k.wait())
	k.round = append(k.round, a)
}

func (k *keeper) goRound() {
	k.ticks.Add(1)
	k.credit = questions
	k.cfg.Sending.Lock()
	k.cfg.Closed() // so that the next send shows as a use, and is held to onlyAnswers
	k.cfg.Sending.Unlock()
	k.watched = slices.DeleteFunc(k.watched, func(a *admission) bool {
		if a.open != [2]bool{} {
			k.judge(a)
		}
		a.watched = a.open != [2]bool{} && a.restsOnEntry()
		return !a.watched
	})
	retries := k.retries
	k.retries = nil
	for _, c := range retries {
		k.admit(c)
	}
	// The watched flows must not wait long for their next look.
	for start := time.Now(); len(k.round) > 0 && !k.round[0].due.After(start) && time.Since(start) < tick && !k.ended.Load(); {
		a := k.round[0]
		k.round = k.round[1:]
		if k.keep(a) {
			k.enqueue(a)
			continue
		}
		k.mu.Lock()
		delete(k.admitted, a.flow)
		k.mu.Unlock()
	}
}

// keep reports whether a flow stays admitted.
func (k *keeper) keep(a *admission) bool {
	used := a.uses.Load() > 0
	if !used && time.Since(a.renewed) > idleAfter {
		k.setOpen(a, [2]bool{})
	}
	if a.open == [2]bool{} || !used {
		return a.open != [2]bool{}
	}
	k.judge(a)
	if a.open == [2]bool{} {
		return false
	}
	a.renewed = time.Now()
	if e := a.judged.Entry; e.Exists {
		k.cfg.Prolong(a.flow.Local, a.flow.Peer, e, k.wait())
	}
	if a.uses.Swap(0) < repaying && len(k.round) >= few {
		k.setOpen(a, [2]bool{})
		return false
	}
	if a.open[inward] {
		k.cfg.AdmitInbound(a.flow, lifetime)
	}
	return true
}
