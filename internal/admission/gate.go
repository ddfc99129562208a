// Package admission decides when a flow may leave the kernel for the rings, on a
// host with a firewall. It never interprets a rule: a direction of a flow is
// admitted for a few seconds once the kernel has let one of its datagrams through.
package admission

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// lifetime bounds how long a change that nothing announces goes unheeded.
	lifetime = 5 * time.Second
	// renewal is when a busy flow shows the kernel another datagram. It is just past
	// the 2 s after which conntrack takes a flow for a stream, and keeps it longer.
	renewal = 2100 * time.Millisecond

	// maxWaiting bounds the flows that wait for conntrack's answer, and askPause the
	// rate of questions, which is after each askBurst of them.
	maxWaiting, askBurst, askPause = 1024, 64, 5 * time.Millisecond
)

// Flow is one conversation on one interface. Its addresses have no zones.
type Flow struct {
	Link        int
	Local, Peer netip.AddrPort
}

// Config connects a Gate to its endpoint.
type Config struct {
	// Tracked reports that conntrack, if in use, has the flow without NAT. It keeps
	// the entry alive for hold longer than the kernel would.
	Tracked func(local, peer netip.AddrPort, hold time.Duration) bool
	// AdmitInbound has the steering program redirect f until some time from now, but
	// for one datagram after renew.
	AdmitInbound func(f Flow, renew, until time.Duration)
	// Sending is the lock that callers hold for Admitted and Attempt. Closed runs
	// under it whenever a true answer of Admitted may have become false.
	Sending sync.Locker
	Closed  func()
	// Changed tells that Translated, Unwitnessed or Opened has changed.
	Changed func()
}

// Gate holds one endpoint's admissions under one state of the ruleset.
type Gate struct {
	cfg   Config
	id    atomic.Uint64 // of its flows in the tally
	since time.Time
	out   outbound // guarded by cfg.Sending

	translated, unwitnessed, opened atomic.Bool

	mu      sync.Mutex
	waiting []candidate
	asking  bool // a goroutine works on waiting
	ended   bool
}

// candidate is a direction of a flow that the kernel let through at some time.
type candidate struct {
	flow    Flow
	inbound bool
	at      time.Time
}

var gates atomic.Uint64

// New returns a gate that has admitted nothing, and heeds only what the kernel lets
// through from now on.
func New(cfg Config) *Gate {
	g := &Gate{cfg: cfg, since: time.Now()}
	g.AskAfresh()
	return g
}

// AskAfresh ends the pause between questions about each flow. New rings need that, as
// they have not had the earlier answers.
func (g *Gate) AskAfresh() { g.id.Store(gates.Add(1)) }

// Arrived counts datagrams of f that the kernel has delivered.
func (g *Gate) Arrived(f Flow, datagrams int, at time.Time) {
	if at.After(g.since) && worthAsking(gatedFlow{f, g.id.Load()}, inward, datagrams) {
		g.consider(candidate{f, true, at})
	}
}

// Translated reports that conntrack did not have the flow that it was last asked for
// as the endpoint sees it.
func (g *Gate) Translated() bool { return g.translated.Load() }

// Unwitnessed reports that the last datagram whose evidence was awaited did not leave
// as the ring would have sent it.
func (g *Gate) Unwitnessed() bool { return g.unwitnessed.Load() }

// Opened reports that conntrack has had some flow as the endpoint sees it.
func (g *Gate) Opened() bool { return g.opened.Load() }

func (g *Gate) note(flag *atomic.Bool, value bool) {
	if flag.Swap(value) != value {
		g.cfg.Changed()
	}
}

// End stops the gate's work. The caller revokes what AdmitInbound has admitted.
func (g *Gate) End() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.ended, g.waiting = true, nil
}

// consider never waits. A flow that finds no room comes again with later datagrams.
func (g *Gate) consider(c candidate) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ended || len(g.waiting) == maxWaiting {
		return
	}
	if g.waiting = append(g.waiting, c); !g.asking {
		g.asking = true
		go g.ask()
	}
}

func (g *Gate) next() (c candidate, ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.asking = len(g.waiting) > 0; g.asking {
		c, g.waiting = g.waiting[0], g.waiting[1:]
	}
	return c, g.asking
}

func (g *Gate) ask() {
	for n := 1; ; n++ {
		c, ok := g.next()
		if !ok {
			return
		}
		if time.Since(c.at) < renewal { // or else it was read too late to speak for the present
			g.judge(c)
		}
		if n%askBurst == 0 {
			time.Sleep(askPause)
		}
	}
}

func (g *Gate) judge(c candidate) {
	tracked := g.cfg.Tracked(c.flow.Local, c.flow.Peer, lifetime)
	g.note(&g.translated, !tracked)
	if tracked {
		g.note(&g.opened, true)
	}
	switch age := max(time.Since(c.at), 0); {
	case !tracked || age >= renewal:
	case c.inbound:
		g.cfg.AdmitInbound(c.flow, renewal-age, lifetime-age)
	default:
		g.admitOutbound(c.flow, time.Now().Add(-age))
	}
}
