package fastpath

import (
	"slices"
	"time"
)

// A program makes veth copy every packet, also those that it passes. Where much of the
// traffic is for other sockets, as in a relay, that costs more than the rings gain.
const (
	// That takes othersRate frames a second, which are othersShare of the link's, for othersFor.
	othersRate, othersShare = 20e3, 0.4
	othersFor               = 200 * time.Millisecond
)

// others follows what the program passes to sockets that have no lease.
type others struct {
	suspicion
	last  reading
	since reading // from when that has been much; zero while it is not
}

// leavesToOthers takes the program off if that is due, and reports so. The link shows
// no sign of such traffic afterwards, so the program tries again after each calm.
func (g *guard) leavesToOthers() bool {
	o := &g.others
	before := o.last
	o.last = g.readSockets()
	o.last.passed -= o.last.read + o.last.dropped // only differences count, so this may wrap
	rate := func(from reading) float64 {
		return float64(int64(o.last.passed-from.passed)) / o.last.at.Sub(from.at).Seconds()
	}
	if before.at.IsZero() || rate(before) < othersRate {
		o.since = reading{}
		return false
	}
	if !o.since.at.IsZero() && time.Since(o.since.at) < othersFor {
		return false
	}
	since := o.since
	o.since = g.readLink()
	o.since.passed = o.last.passed
	if since.at.IsZero() || rate(since) < othersShare*o.since.rate(since, o.since.linkPackets, since.linkPackets) {
		return false
	}
	g.detach(&o.suspicion, rate(since))
	g.confirm(&o.suspicion)
	o.last = reading{}
	return true
}

// readSockets is readProgram with the counts of the tenants' own sockets.
func (g *guard) readSockets() reading {
	r, p := g.readProgram(), g.d.pool
	p.mu.Lock()
	tenants := slices.Clone(p.tenants)
	p.mu.Unlock()
	for _, t := range tenants {
		if t != nil && t.bySocket != nil {
			read, dropped := t.bySocket()
			r.read += read
			r.dropped += dropped
		}
	}
	return r
}
