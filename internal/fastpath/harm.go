package fastpath

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/beat"
	"github.com/xdpfab/xdpfab/internal/host/nic"
)

// A program on a veth takes TSO and GSO from its peer. Bulk TCP then crawls, and GSO
// sends arrive one datagram at a time, where the kernel would deliver them whole.
//
// While the program is there, such traffic can only be suspected, as it comes cut up.
// So the guard takes the program off on suspicion, and then sees whether the link
// carries packets larger than its MTU, or the sockets get merged datagrams.
const (
	// The guard looks less often at a link that carries next to nothing.
	guardInterval, calmInterval = 30 * time.Millisecond, 70 * time.Millisecond
	// linkSample is how long the link's counters are watched where no look has a reading yet.
	linkSample = 4 * time.Millisecond
	// Bulk traffic is that many bytes a second. Cut up, it is frames of at least bulkFrame bytes.
	bulkRate, bulkFrame = 20e6, 1000
	// runRate is how many datagrams a second have to come in runs.
	runRate = 130e3
	// A suspicion of bulk traffic that is not borne out within bulkTrial was a false alarm.
	// That outlasts TCP's shortest retransmission timeout.
	bulkTrial, runTrial = 300 * time.Millisecond, 60 * time.Millisecond
	// The program returns after a calm that doubles with each detach, within these bounds.
	// It is the shortest again after forgiveAfter without one.
	shortestCalm, longestCalm, forgiveAfter = time.Second, time.Minute, 5 * time.Minute
	// After a false alarm, suspicion takes twice that alarm's rate for this long.
	distrust = time.Minute
	// unsteering bounds the endpoints' time to move to their sockets, which keeps their order.
	unsteering = 30 * time.Millisecond
	// runningDry is the time for a veth's poll loop to deliver what it holds.
	runningDry = 10 * time.Millisecond
)

// suspicion is a kind of harm.
type suspicion struct {
	text   string
	trial  time.Duration
	least  float64 // the rate from which it is suspected, in frames a second
	raised float64 // that rate after a false alarm
	until  time.Time
}

func (s *suspicion) arises(rate float64) bool {
	return rate >= s.least && (rate >= s.raised || time.Now().After(s.until))
}

// guard keeps a device's program off a veth while it would do harm.
type guard struct {
	d    *device
	harm atomic.Pointer[error] // why the program is off, or nil
	lone atomic.Uint64         // see Lease.CountLone

	mu         sync.Mutex // held while the program comes or goes
	insisting  int        // leases that want it to stay
	bulk, runs suspicion
	last       reading
	suspected  *suspicion // until it is borne out, or its trial is over
	rate       float64    // that raised it
	calm       time.Duration
	returnAt   time.Time
	others     others
}

// reading is the counters at one moment. Some need the program on, and some off.
type reading struct {
	at                             time.Time
	passed, inRuns, lone           uint64
	read, dropped                  uint64
	linkBytes, linkPackets, merged uint64
}

func newGuard(d *device) *guard {
	return &guard{
		d:    d,
		bulk: suspicion{text: "bulk traffic such as TCP comes in, which an XDP program there would slow", trial: bulkTrial, least: bulkRate / bulkFrame},
		runs: suspicion{text: "datagrams come as GSO runs, which the kernel delivers faster", trial: runTrial, least: runRate},

		others: others{suspicion: suspicion{text: "much of its traffic is for other sockets, which an XDP program there would slow"}},
	}
}

// guarded reports whether the device is one that a program can harm and can leave.
func (d *device) guarded() bool { return d.link.Kind == "veth" && d.pin == "" }

// holdsBack precedes the first attach, and reports whether that has to wait.
func (g *guard) holdsBack() bool {
	before := g.readLink()
	time.Sleep(linkSample)
	after := g.readLink()
	if !g.carriesBulk(before, after) {
		return false
	}
	g.last, g.calm = after, shortestCalm
	g.confirm(&g.bulk)
	return true
}

// insist keeps the program attached, for a lease that does not yield, until relent.
func (g *guard) insist(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.reattach(ctx); err != nil {
		return err
	}
	g.insisting++
	return nil
}

func (g *guard) relent() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.insisting--
}

// attached is Program.Attached, for which a program that the guard keeps off is there.
func (g *guard) attached() (bool, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.harm.Load() != nil {
		return true, nil
	}
	return g.d.program.Attached()
}

// run is a goroutine of the device.
func (g *guard) run() {
	for g.wait(g.look()) {
	}
}

// wait reports whether the device is still there. With 0 it waits for the link to be busy.
func (g *guard) wait(d time.Duration) bool {
	var due <-chan time.Time
	stirred := make(chan struct{})
	if d > 0 {
		due = time.After(d)
	} else {
		stir := sync.OnceFunc(func() { close(stirred) })
		defer beat.Add(calmInterval, func() {
			if g.stirs() {
				stir()
			}
		})()
	}
	select {
	case <-g.d.stopped:
		return false
	case <-stirred:
	case <-due:
	}
	return true
}

// rests reports that the program is to stay as it is. It needs g.mu.
func (g *guard) rests() bool { return g.insisting > 0 || g.d.detached.Load() }

// stirs reports whether there is something to look at.
func (g *guard) stirs() bool {
	if !g.mu.TryLock() {
		return false
	}
	defer g.mu.Unlock()
	now := g.readProgram()
	if g.rests() || now.isBusy(g.last) {
		return true
	}
	g.last = now
	return false
}

// look returns the time until the next, or 0 if the link is calm.
func (g *guard) look() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.rests():
		g.last = reading{}
		return lookInterval
	case g.harm.Load() != nil:
		g.lookDetached()
	case g.leavesToOthers():
	case !g.lookAttached():
		return 0
	}
	return guardInterval
}

func (g *guard) lookAttached() (busy bool) {
	before := g.last
	g.last = g.readProgram()
	if before.at.IsZero() {
		return true
	}
	passed, onRings := g.last.suspects(before), g.last.rate(before, g.last.inRuns, before.inRuns)
	// What is passed may be runs too, of a flow that the firewall keeps with the kernel.
	if !g.bulk.arises(passed) && !g.runs.arises(passed+onRings) {
		return g.last.isBusy(before)
	}
	// The endpoints' own datagrams are passed until they are steered or admitted, so what is over does not count.
	stillPassed, bytes := g.sample()
	switch passed = min(passed, stillPassed); {
	case g.bulk.arises(passed) && bytes >= passed*bulkFrame:
		g.detach(&g.bulk, passed)
	case g.runs.arises(passed + onRings):
		g.detach(&g.runs, passed+onRings)
	}
	return true
}

func (g *guard) readProgram() reading {
	r := reading{at: time.Now(), lone: g.lone.Load()}
	r.passed, _ = g.d.program.Passed()
	r.inRuns, _ = g.d.pool.runs()
	return r
}

// suspects is the rate of passed frames that may be bulk traffic or runs. What the
// sockets drop is taken to be lone as often as what they read.
func (r reading) suspects(before reading) float64 {
	lone := r.rate(before, r.lone, before.lone)
	if read := r.rate(before, r.read, before.read); read > 0 {
		lone += r.rate(before, r.dropped, before.dropped) * min(1, lone/read)
	}
	return max(0, r.rate(before, r.passed, before.passed)-lone)
}

// isBusy reports a tenth of the traffic that could be suspected.
func (r reading) isBusy(before reading) bool {
	return r.rate(before, r.passed+r.inRuns, before.passed+before.inRuns) >= bulkRate/bulkFrame/10
}

// rate is how fast a counter has grown, in a second. One that has shrunk has not.
func (r reading) rate(before reading, now, then uint64) float64 {
	return float64(max(now, then)-then) / r.at.Sub(before.at).Seconds()
}

// sample returns the suspect frames, and the bytes that the link receives, in a second.
func (g *guard) sample() (passed, bytes float64) {
	linkBefore, before := g.readLink(), g.readSockets()
	time.Sleep(linkSample)
	after, linkAfter := g.readSockets(), g.readLink()
	return after.suspects(before), linkAfter.rate(linkBefore, linkAfter.linkBytes, linkBefore.linkBytes)
}

func (g *guard) detach(s *suspicion, rate float64) {
	if time.Since(g.returnAt) > forgiveAfter {
		g.calm = 0
	}
	g.suspected, g.rate = s, rate
	g.setHarm(s)
	for end := time.Now().Add(unsteering); g.d.hasRules() && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
	g.detachGently()
	g.last, g.returnAt = g.readLink(), time.Now().Add(s.trial)
}

// detachGently loses nothing on a busy link. A detach ends veth's poll loop, and frees the
// frames that wait for it. With GRO on the loop lives on, and runs dry, as a peer that has
// its TSO back sends past it.
func (g *guard) detachGently() {
	detach := func() { _ = g.d.program.Detach() } // which fails only where the program is gone anyway
	err := g.d.host.Do(func() error {
		nic.WithGRO(g.d.name(), func() {
			detach()
			time.Sleep(runningDry)
		})
		return nil
	})
	if err != nil {
		detach()
	}
}

func (g *guard) lookDetached() {
	before := g.last
	g.last = g.readLink()
	switch {
	// The kernel's way is ten times faster, so a part of the runs is enough.
	case g.last.rate(before, g.last.merged, before.merged) >= runRate/4:
		g.confirm(&g.runs)
	case g.carriesBulk(before, g.last):
		g.confirm(&g.bulk)
	case time.Now().After(g.returnAt):
		if s := g.suspected; s != nil {
			s.raised, s.until = 2*g.rate, time.Now().Add(distrust)
		}
		if g.d.host.Do(func() error { return g.reattach(context.Background()) }) != nil {
			g.harm.Store(nil) // so that the device's next look finds the program gone
		}
	}
}

func (g *guard) confirm(s *suspicion) {
	if g.suspected != nil {
		g.suspected, g.calm = nil, min(max(2*g.calm, shortestCalm), longestCalm)
	}
	g.returnAt = time.Now().Add(g.calm)
	g.setHarm(s)
}

func (g *guard) carriesBulk(before, after reading) bool {
	bytes := after.rate(before, after.linkBytes, before.linkBytes)
	// Two frames' worth is no bulk yet: a sender of mixed sizes merges pairs.
	pair := 2 * float64(g.d.host.Current(g.d.link).MTU+overhead)
	return bytes >= bulkRate && bytes > pair*after.rate(before, after.linkPackets, before.linkPackets)
}

func (g *guard) setHarm(s *suspicion) {
	err := fmt.Errorf("the kernel receives on %s while %s: PathXDP or Config.Pin would keep the program", advice.Printable(g.d.name()), s.text)
	if old := g.harm.Swap(&err); old == nil || (*old).Error() != err.Error() {
		g.d.host.Changed.Notify()
	}
}

// reattach runs in the device's namespace.
func (g *guard) reattach(ctx context.Context) error {
	if g.harm.Load() == nil {
		return nil
	}
	if _, err := g.d.attach(ctx); err != nil {
		return err
	}
	g.suspected, g.last = nil, reading{}
	g.harm.Store(nil)
	g.d.host.Changed.Notify()
	return nil
}

// readLink leaves the link's counters zero if it cannot read them.
func (g *guard) readLink() (r reading) {
	_ = g.d.host.Do(func() error {
		link, err := netlink.LinkByIndex(g.d.link.Index)
		if err == nil && link.Attrs().Statistics != nil {
			r.linkBytes, r.linkPackets = link.Attrs().Statistics.RxBytes, link.Attrs().Statistics.RxPackets
		}
		return err
	})
	if g.d.pool != nil {
		_, r.merged = g.d.pool.runs()
	}
	r.at = time.Now()
	return r
}

// Harm says why the program is kept off the interface, or is nil. Nothing arrives on
// the lease's RX rings meanwhile, and its TX ring works. host.Changed tells of a change.
func (l *Lease) Harm() error {
	if err := l.device.guard.harm.Load(); err != nil {
		return *err
	}
	return nil
}

// CountLone tells that the socket has received a datagram from another peer than the one
// before. The program has passed it, but it is neither bulk traffic nor part of a run.
func (l *Lease) CountLone() { l.device.guard.lone.Add(1) }
