package endpoint

import (
	"runtime"
	"slices"
)

// Move keeps the valves of some rings closed while the steering to them begins or ends.
// The program counts only what it passes under a rule, so it cannot see to that itself.
type Move struct{ in *receiver }

// BeginMove precedes a change of steering.
func (r *receiver) BeginMove(rings []*Source) Move {
	o := &r.order
	o.mu.Lock()
	defer o.mu.Unlock()
	o.moves++
	o.doubt()
	for s, v := range o.rings {
		if slices.Contains(rings, s) {
			v.Close()
		}
	}
	return Move{r}
}

// Steered follows the change of steering. It opens the valves if the socket is empty, and
// otherwise leaves that to the receivers.
func (m Move) Steered() {
	r := m.in
	o, c := &r.order, &r.companion
	defer r.Wake()
	was, ok := c.claim()
	for !ok && was%oneMore <= polling {
		runtime.Gosched()
		was, ok = c.claim()
	}
	o.mu.Lock()
	o.moves--
	o.tries.due = 0
	o.unsettled.Store(true)
	o.mu.Unlock()
	if ok {
		c.unclaim(was, !r.isShut.Load() && !o.openIfIdle())
	}
}

// openIfIdle reports whether the socket is empty. It needs the socket's Source.
func (o *order) openIfIdle() (empty bool) {
	r, c := o.in, &o.in.companion
	o.mu.Lock()
	defer o.mu.Unlock()
	o.count()
	for end := now() + passWait; now() < end; { //nolint:revive // a sleep would take ten times as long
	}
	if c.to != len(c.batch) || r.pauses.Load() > 0 {
		return false
	}
	if r.readOldest(peek) {
		o.markLocked()
		return false
	}
	o.heard, o.doubtUntil = o.passed, 0
	o.openAsCounted()
	return true
}
