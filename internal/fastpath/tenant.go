package fastpath

import "sync/atomic"

// busier is how many times a tenant's rate it takes to displace it. Less would have
// endpoints with about the same traffic take turns.
const busier = 2

// tenant is what a pool knows of the endpoint that has one of its shares.
type tenant struct {
	yields         bool // as in Request, like earned
	earned         atomic.Bool
	rate           atomic.Uint64
	displaced      atomic.Bool
	inRuns, merged *atomic.Uint64
	bySocket       func() (read, dropped uint64)
}

// SetRate follows Request.Rate.
func (l *Lease) SetRate(perSecond float64) { l.tenant.rate.Store(uint64(perSecond)) }

// Displaced reports that an earned lease is to be released, as another endpoint has
// the better claim to it. host.Changed tells of that.
func (l *Lease) Displaced() bool { return l.tenant.displaced.Load() }

// displace asks the least busy of the earned leases to make room, if newcomer has the
// better claim. It reports whether it has asked one.
func (p *pool) displace(newcomer *tenant) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	var least *tenant
	for _, t := range p.tenants {
		if t != nil && t.earned.Load() && !t.displaced.Load() && (least == nil || t.rate.Load() < least.rate.Load()) {
			least = t
		}
	}
	if least == nil || newcomer.earned.Load() && newcomer.rate.Load() <= busier*least.rate.Load() {
		return false
	}
	least.displaced.Store(true)
	return true
}

// runs sums the tenants' counters.
func (p *pool) runs() (inRuns, merged uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range p.tenants {
		if t != nil {
			inRuns, merged = inRuns+t.inRuns.Load(), merged+t.merged.Load()
		}
	}
	return inRuns, merged
}

// Keep makes an earned lease one that nobody displaces.
func (l *Lease) Keep() { l.tenant.earned.Store(false) }
