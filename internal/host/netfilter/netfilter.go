//go:build linux

// Package netfilter finds out what would judge or shape a socket's datagrams in
// one network namespace: a ruleset, conntrack, and tc.
//
// nftables and tc announce their changes. Legacy tables and BPF
// programs do not, and are polled. Where a reading fails, as it does once the
// process has dropped CAP_NET_ADMIN, the last one stands until an event outdates it.
//
// A legacy rule, a BPF program or an IPVS service is seen within 50 ms, and within 3 s if
// it is a tcx program or loads a kernel module. A reading takes 250 ms of CPU for 100,000
// set elements. A process whose endpoints doze uses 0.4 % of a core or less, and one that
// keeps looking 0.6 %. A process without CAP_NET_ADMIN admits no tracked flow.
package netfilter

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/xdpfab/xdpfab/internal/beat"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/ruleset"
)

const (
	// glanceInterval bounds how long a change without an event goes unseen, and
	// pollInterval does for one that takes new descriptors or the RTNL lock to see.
	glanceInterval = 45 * time.Millisecond
	pollInterval   = 3 * time.Second
	// burstPause separates two readings, as one command can make many events.
	burstPause = 10 * time.Millisecond
)

// ByUser says why host.Rules.ByUser keeps all flows with the kernel: a route lookup over
// netlink is made for the process's user, who need not own the socket.
const ByUser = "a routing rule selects by uidrange (see `ip rule`)"

// State is what is known of the ruleset at one moment.
type State struct {
	// Ruleset is "" if there is none. Otherwise it is a short phrase that names
	// it, or says why one cannot be ruled out.
	Ruleset string
	// Generation grows with every change of the ruleset that is announced or seen.
	Generation uint64
	// Rules are nftables', or nil if there are none or they are not known.
	Rules *ruleset.Ruleset
	// Routes are nil unless the rules ask for them, and they are known.
	Routes *ruleset.Routes
	// Changing says that a change was announced, and has yet to be read.
	Changing bool
	// Blind names what judges datagrams and cannot be read, with the remedy, or is "".
	Blind string
}

// Watcher follows the namespace of one Host. It is safe for concurrent use.
// After a change it signals the Host's Changed and Invalidated.
type Watcher struct {
	host   *host.Host
	refs   int           // guarded by watchers
	loaded chan struct{} // closed after the first reading
	stop   chan struct{}
	state  atomic.Pointer[State]

	// Each of these wakes one of the two goroutines that read. Only tc's always
	// waits for the RTNL lock.
	wakeRuleset, wakeTC chan struct{}

	hurrying sync.Mutex // guards the next two, and is taken before the other locks
	hurried  int        // counts the calls of Hurry that are in force
	relax    func()

	legacy    legacyTables
	programs  programs
	conntrack tracker
	routes    routeReader // readRuleset's

	glancing sync.Mutex // guards legacy, programs and closed, and is taken before mu
	closed   bool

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
		w.glance()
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
func (w *Watcher) State() State { return *w.state.Load() }

func (w *Watcher) run() {
	var others sync.WaitGroup
	others.Go(func() { w.repeat(pollInterval, w.wakeTC, w.readLinks) })
	others.Go(w.followRoutes)
	w.repeat(pollInterval, w.wakeRuleset, w.readRuleset)
	w.unsubscribe()
	w.conntrack.close()
	others.Wait()
	w.glancing.Lock()
	defer w.glancing.Unlock()
	w.closed = true
	w.legacy.close()
	w.programs.close()
	w.host.Close()
}

// Hurry has changes without an event seen at once, and then within glanceInterval, until
// relax. That keeps the process waking, so it is for a user whose rings are open.
func (w *Watcher) Hurry() (relax func()) {
	w.hurrying.Lock()
	defer w.hurrying.Unlock()
	if w.hurried == 0 {
		w.glance()
		w.relax = beat.Add(glanceInterval, w.glance)
	}
	w.hurried++
	return func() {
		w.hurrying.Lock()
		defer w.hurrying.Unlock()
		w.hurried--
		if w.hurried == 0 {
			w.relax()
		}
	}
}

// repeat calls read when woken and at every interval, until the last Close.
func (w *Watcher) repeat(interval time.Duration, woken <-chan struct{}, read func()) {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for {
		select {
		case <-w.stop:
			return
		case <-tick.C:
			read()
		case <-woken:
			read()
			time.Sleep(burstPause)
		}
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

// Stacked reports whether a link's frames pass another link of the namespace too.
func Stacked(link *host.Link) bool {
	return link.Kind == "bond" || link.Kind != "veth" && link.Parent != 0
}
