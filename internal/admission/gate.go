//go:build linux

// Package admission lets single flows leave the kernel for the rings, where a firewall
// cannot be proven to accept all of a port's. A flow starts on the socket, which makes
// its conntrack entry. It is admitted in each direction that the rules are proven to
// accept, for as long as it is in use and that entry stays as it is.
package admission

import (
	"cmp"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/ruleset"
)

// maxWaiting bounds the flows that wait to be judged, and maxAdmitted those that have been.
const maxWaiting, maxAdmitted = 1024, 1 << 16

// few flows cost next to nothing, however slow they are. With more a gate is crowded.
const few = 64

// Flow is one conversation on one interface. Its addresses have no zones.
type Flow struct {
	Link        int
	Local, Peer netip.AddrPort
}

// Config connects a Gate to its endpoint.
type Config struct {
	// Walk is the ruleset's.
	Walk func(ruleset.Flow) ruleset.Verdict
	// Describe tells all about a flow but its direction, and the time that its entry has
	// left, or why it has to stay with the kernel.
	Describe func(Flow) (_ ruleset.Flow, left time.Duration, _ error)
	// Prolong keeps a flow's entry alive for hold longer than a datagram would.
	Prolong func(local, peer netip.AddrPort, e ruleset.Entry, hold time.Duration)
	// AdmitInbound has the steering program redirect f for some time. 0 ends that.
	AdmitInbound func(f Flow, lasts time.Duration)
	// Sending is the lock that callers hold for Admitted. Closed runs under it
	// whenever Admitted has to be asked again, and Moving when a flow's sends change lanes, which implies that.
	Sending sync.Locker
	Closed  func()
	Moving  func()
	// Changed tells that Refusal or Opened has changed.
	Changed func()
}

// Gate holds one endpoint's admissions under one ruleset.
type Gate struct {
	cfg      Config
	id       uint64              // of its flows in the tally
	outbound map[Flow]*admission // guarded by cfg.Sending
	wake     chan struct{}
	ended    atomic.Bool
	full     atomic.Bool   // waiting is
	crowded  atomic.Bool   // see few
	ticks    atomic.Uint32 // the keeper's

	mu       sync.RWMutex
	admitted map[Flow]*admission // only the keeper changes it
	waiting  []candidate
	keeping  bool      // the keeper runs
	refusals [2]string // the latest in each direction
	opened   bool
}

// candidate is a flow whose datagrams the kernel carries in one direction.
type candidate struct {
	flow      Flow
	direction direction
	retried   bool
}

var gates atomic.Uint64

// New returns a gate that has admitted nothing.
func New(cfg Config) *Gate {
	return &Gate{
		cfg: cfg, id: gates.Add(1), wake: make(chan struct{}, 1),
		outbound: map[Flow]*admission{}, admitted: map[Flow]*admission{},
	}
}

// Arrived counts datagrams of f that the socket has received.
func (g *Gate) Arrived(f Flow, datagrams int) { g.count(f, inward, datagrams) }

// Attempt counts a datagram of f that the socket sends because Admitted said no.
func (g *Gate) Attempt(f Flow) { g.count(f, outward, 1) }

// count never waits. A flow that finds no room comes again with later datagrams.
func (g *Gate) count(f Flow, d direction, datagrams int) {
	if g.full.Load() || !worthAsking(gatedFlow{f, g.id}, d, datagrams, g.crowded.Load()) {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ended.Load() || len(g.waiting) == maxWaiting {
		return
	}
	g.waiting = append(g.waiting, candidate{flow: f, direction: d})
	g.noteSize()
	if !g.keeping {
		g.keeping = true
		go (&keeper{Gate: g, credit: questions}).run()
	}
	g.rouse()
}

// noteSize needs g.mu.
func (g *Gate) noteSize() {
	g.full.Store(len(g.waiting) == maxWaiting)
	g.crowded.Store(len(g.waiting)+len(g.admitted) >= few)
}

func (g *Gate) rouse() {
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

// Admitted reports whether f's next datagram may take the ring.
func (g *Gate) Admitted(f Flow) bool {
	a := g.outbound[f]
	if a == nil {
		return false
	}
	a.use()
	onSocket := a.onlyAnswers.Load() && g.ticks.Load()-a.heard.Load() > 1
	if onSocket != a.onSocket {
		a.onSocket = onSocket
		g.cfg.Moving()
	}
	return !onSocket
}

// Heard notes the flows of what a link's ring has received for a port.
func (g *Gate) Heard(link int, port uint16, ms []packet.Message) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	now := g.ticks.Load()
	for i := range ms {
		m := &ms[i]
		if i > 0 && m.Peer == ms[i-1].Peer && m.Local == ms[i-1].Local {
			continue
		}
		if a := g.admitted[Flow{link, netip.AddrPortFrom(m.Local.WithZone(""), port), packet.Bare(m.Peer)}]; a != nil {
			a.use()
			a.hear(now)
		}
	}
}

// Refusal says why the flow that was last judged stays with the kernel, or returns "".
func (g *Gate) Refusal() string {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return cmp.Or(g.refusals[:]...)
}

// Opened reports that some flow has been admitted in both directions.
func (g *Gate) Opened() bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.opened
}

// End stops the gate's work. The caller revokes what AdmitInbound has admitted.
func (g *Gate) End() {
	g.ended.Store(true)
	g.rouse()
}
