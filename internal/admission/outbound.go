package admission

import (
	"cmp"
	"maps"
	"time"
)

const (
	// sweepInterval stands in for a look at the clock with each datagram.
	sweepInterval = 250 * time.Millisecond
	maxAdmitted   = 1 << 16
	maxWitnesses  = 4096
)

// outbound holds the flows that may be sent on the ring.
type outbound struct {
	admitted  map[Flow]*admission
	witnesses map[header]witness // datagrams whose evidence is awaited
	sweeping  bool               // a timer is set
}

type admission struct {
	at  time.Time // when the kernel last let a datagram through
	due bool      // the next is to go through the kernel
}

type witness struct {
	flow  Flow
	sent  time.Time
	first time.Time // when the first of those still without evidence was sent
}

// Admitted reports whether f's next datagram may take the ring.
func (g *Gate) Admitted(f Flow) bool {
	a := g.out.admitted[f]
	return a != nil && !a.due
}

// Attempt counts a datagram of f that goes through the kernel because Admitted said
// no. It reports whether the kernel is to give evidence of its leaving, as a
// successful send does not prove that. build returns a frame as the ring would send it.
func (g *Gate) Attempt(f Flow, build func() []byte) bool {
	o := &g.out
	if a := o.admitted[f]; a != nil {
		a.due = false
	} else if !worthAsking(gatedFlow{f, g.id.Load()}, outward, 1) {
		return false
	}
	h, ok := parseHeader(build())
	if !ok || len(o.witnesses) >= maxWitnesses {
		return false
	}
	if o.witnesses == nil {
		o.witnesses, o.admitted = map[header]witness{}, map[Flow]*admission{}
	}
	now := time.Now()
	o.witnesses[h] = witness{f, now, cmp.Or(o.witnesses[h].first, now)}
	g.sweepLater()
	return true
}

// Left takes the evidence: the start of a frame that a driver took at some time. It
// counts only if the ring would send the same header, so a flow stays with the
// kernel if a rule rewrites it or sends it elsewhere.
func (g *Gate) Left(frame []byte, at time.Time) {
	h, _ := parseHeader(frame)
	g.cfg.Sending.Lock()
	w, awaited := g.out.witnesses[h]
	if awaited = awaited && !at.Before(w.sent); awaited {
		delete(g.out.witnesses, h)
	}
	g.cfg.Sending.Unlock()
	if awaited {
		g.note(&g.unwitnessed, false)
		g.consider(candidate{flow: w.flow, at: w.sent})
	}
}

func (g *Gate) admitOutbound(f Flow, at time.Time) {
	g.cfg.Sending.Lock()
	defer g.cfg.Sending.Unlock()
	if o := &g.out; o.admitted[f] != nil || len(o.admitted) < maxAdmitted {
		o.admitted[f] = &admission{at: at}
		g.sweepLater()
	}
}

func (g *Gate) sweepLater() {
	if !g.out.sweeping {
		g.out.sweeping = true
		time.AfterFunc(sweepInterval, g.sweep)
	}
}

func (g *Gate) sweep() {
	g.cfg.Sending.Lock()
	defer g.cfg.Sending.Unlock()
	o, now := &g.out, time.Now()
	maps.DeleteFunc(o.witnesses, func(_ header, w witness) bool {
		if now.Sub(w.first) > renewal && o.admitted[w.flow] == nil {
			g.note(&g.unwitnessed, true)
		}
		return now.Sub(w.sent) > renewal+sweepInterval
	})
	maps.DeleteFunc(o.admitted, func(_ Flow, a *admission) bool {
		a.due = now.Sub(a.at) > renewal
		return now.Sub(a.at) > lifetime-2*sweepInterval
	})
	g.cfg.Closed()
	if o.sweeping = false; len(o.witnesses)+len(o.admitted) > 0 {
		g.sweepLater()
	}
}
