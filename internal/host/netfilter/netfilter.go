//go:build linux

// Package netfilter finds out what would judge or shape a socket's datagrams in
// one network namespace: a ruleset, conntrack, and tc. It never interprets a rule.
//
// nftables and tc announce their changes. Legacy tables and BPF
// programs do not, and are polled. Where a reading fails, as it does once the
// process has dropped CAP_NET_ADMIN, the last one stands until an event outdates it.
package netfilter

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/xdpfab/xdpfab/internal/host"
)

const (
	// pollInterval bounds how long a change without an event goes unseen.
	pollInterval = 3 * time.Second
	// burstPause separates two readings, as one command can make many events.
	burstPause = 10 * time.Millisecond
)

// State is what is known of the ruleset at one moment.
type State struct {
	// Ruleset is "" if there is none. Otherwise it is a short phrase that names
	// it, or says why one cannot be ruled out.
	Ruleset string
	// Generation grows with every change of the ruleset that is announced or seen.
	Generation uint64
	// Reroutes says that the ruleset may send a datagram another way than a route
	// lookup for the socket tells.
	Reroutes bool
	// Rerouter names the part of the ruleset that may.
	Rerouter string
	// Blind says why flows cannot be judged, or is "".
	Blind string
}

// Watcher follows the namespace of one Host. It is safe for concurrent use.
// After a change it signals the Host's Changed and Invalidated.
type Watcher struct {
	host   *host.Host
	refs   int           // guarded by watchers
	loaded chan struct{} // closed after the first reading
	stop   chan struct{}
	state  atomic.Pointer[published]

	// Each of these wakes one of the two goroutines that read. Only tc's always
	// waits for the RTNL lock.
	wakeRuleset, wakeTC chan struct{}

	legacy    legacyTables
	cgroup    cgroup
	conntrack tracker

	mu                  sync.Mutex // guards the rest, and is never held while the kernel may wait
	facts               facts
	links               map[*host.Life]*linkShaping
	nftEvents, tcEvents *subscription // nil while the kernel refuses them
	eventBuf            [64]byte
}

var watchers = struct {
	sync.Mutex
	open map[*host.Host]*Watcher
}{open: map[*host.Host]*Watcher{}}

// Open returns the Watcher of h. The first waits for a reading. What cannot be
// read is no error, but shows in State.
func Open(h *host.Host) (*Watcher, error) {
	w, first := find(h)
	if !first {
		<-w.loaded
		w.Sync()
		w.rereadLegacy()
		return w, nil
	}
	h.Retain()
	w.readRuleset()
	close(w.loaded)
	go w.run()
	return w, nil
}

func find(h *host.Host) (w *Watcher, first bool) {
	watchers.Lock()
	defer watchers.Unlock()
	w = watchers.open[h]
	if w != nil {
		w.refs++
		return w, false
	}
	w = &Watcher{
		host: h, refs: 1, loaded: make(chan struct{}), stop: make(chan struct{}),
		wakeRuleset: make(chan struct{}, 1), wakeTC: make(chan struct{}, 1),
		links: map[*host.Life]*linkShaping{},
	}
	w.conntrack.host = h
	watchers.open[h] = w
	return w, true
}

// Close releases the Watcher when its last user calls it. It never waits.
func (w *Watcher) Close() {
	watchers.Lock()
	defer watchers.Unlock()
	w.refs--
	if w.refs == 0 {
		delete(watchers.open, w.host)
		close(w.stop)
	}
}

// State never waits.
func (w *Watcher) State() State {
	p := w.state.Load()
	s := p.State
	if !s.Reroutes && p.marker != "" && w.host.Rules().ByMarkOrTOS {
		s.Reroutes, s.Rerouter = true, p.marker
	}
	return s
}

func (w *Watcher) run() {
	var tc sync.WaitGroup
	tc.Go(func() { w.repeat(w.wakeTC, w.readLinks) })
	w.repeat(w.wakeRuleset, w.readRuleset)
	w.unsubscribe()
	w.legacy.close()
	w.conntrack.close()
	tc.Wait()
	w.host.Close()
}

// repeat calls read when woken and at every pollInterval, until the last Close.
func (w *Watcher) repeat(woken <-chan struct{}, read func()) {
	tick := time.NewTicker(pollInterval)
	defer tick.Stop()
	for {
		select {
		case <-w.stop:
			return
		case <-tick.C:
		case <-woken:
		}
		read()
		time.Sleep(burstPause)
	}
}

func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// publish makes the facts the State, once all have been read. It needs w.mu.
func (w *Watcher) publish() {
	if !w.facts.complete {
		return
	}
	now := w.facts.state()
	if old := w.state.Swap(&now); old != nil && *old != now {
		w.notify()
	}
}

func (w *Watcher) notify() {
	w.host.Changed.Notify()
	w.host.Invalidated.Notify()
}
