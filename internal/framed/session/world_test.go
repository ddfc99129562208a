package session

import (
	"bytes"
	"container/heap"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	confirmTimeout = time.Second
	pathLimit      = 200
	mostPeers      = 12
)

var addrs = [2]netip.AddrPort{netip.MustParseAddrPort("198.18.0.1:1"), netip.MustParseAddrPort("198.18.0.2:2")}

// addrOf returns the address of a side. Sides 2n and 2n+1 are peers, and the odd ones
// share the server's address.
func addrOf(side int) netip.AddrPort {
	if side%2 == 1 {
		return addrs[1]
	}
	return netip.AddrPortFrom(addrs[0].Addr(), addrs[0].Port()+uint16(side))
}

// weather is what the simulated network and link do to packets. The first four
// are probabilities.
type weather struct {
	loss, duplication, noRoom, linkFailure float64
	jitter                                 time.Duration
}

// world is some addresses, a network between them, and a virtual clock.
type world struct {
	t    testing.TB
	seed uint64
	rng  *rand.Rand
	weather
	now       time.Duration
	events    events
	serial    int
	at        [2 * mostPeers]*node // by side; nil while the port is closed
	nodes     []*node              // those that are alive
	keepAlive time.Duration
	runs      bool // links take several packets at once
	// server, if set, gets the packets for the odd sides.
	server func(side int, m *layer.Message)
}

type event struct {
	at     time.Duration
	serial int
	do     func()
}

type events []event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(event)) }

func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].serial < e[j].serial
}

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func newWorld(t testing.TB, seed uint64) *world {
	return &world{t: t, seed: seed, rng: rand.New(rand.NewPCG(seed, 0))}
}

func (w *world) failf(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("seed %d at %v, %+v: %s", w.seed, w.now, w.weather, fmt.Sprintf(format, args...))
}

func (w *world) chance(p float64) bool { return p > 0 && w.rng.Float64() < p }

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.rng.Int64N(int64(d) + 1)) }

func (w *world) after(d time.Duration, do func()) {
	w.serial++
	heap.Push(&w.events, event{w.now + d, w.serial, do})
}

// run plays events and timers for d, or until there are none.
func (w *world) run(d time.Duration) {
	for end := w.now + d; ; {
		next, due := Never, (*node)(nil)
		for _, n := range w.nodes {
			if n.Deadline() < next {
				next, due = n.Deadline(), n
			}
		}
		if len(w.events) > 0 && w.events[0].at <= next {
			next, due = w.events[0].at, nil
		}
		if next > end {
			w.now = end
			return
		}
		w.now = max(w.now, next)
		if due == nil {
			heap.Pop(&w.events).(event).do()
		} else if due.Tick(); due.Deadline() <= w.now {
			w.failf("Tick left a deadline at %v", due.Deadline())
		}
	}
}

// node is one life of an endpoint, and its link.
type node struct {
	*Session
	w           *world
	side        int
	completions *cq.Queue
	packets     uint64
	kernel      bool          // its link is a kernel socket
	wire        []wire.Packet // what it has sent
	sizes       []int         // and how long each was
}

// open starts a listener at one of the two addresses.
func (w *world) open(side int, pack bool) *node { return w.openWith(side, pack, New) }

func (w *world) openWith(side int, pack bool, open func(Config) *Session) *node {
	n := &node{w: w, side: side, completions: cq.New(4096)}
	cfg := Config{
		Link: n, Completions: n.completions, Now: func() time.Duration { return w.now },
		ConfirmTimeout: confirmTimeout, MaxDelay: time.Millisecond, Pack: pack, KeepAlive: w.keepAlive, TryRuns: true,
	}
	binary.BigEndian.PutUint64(cfg.Seed[:], w.rng.Uint64())
	if w.runs {
		cfg.SendRun = n.sendRun
	}
	n.Session = open(cfg)
	w.at[side], w.nodes = n, append(w.nodes, n)
	return n
}

// pair returns a caller and a listener that have met.
func (w *world) pair(pack bool) (a, b *node) {
	a, b = w.open(0, pack), w.open(1, pack)
	a.Connect(addrs[1])
	w.run(time.Second)
	if a.state != established || b.state != established {
		w.failf("states %d and %d after the handshake", a.state, b.state)
	}
	a.wire, a.sizes, b.wire, b.sizes = nil, nil, nil, nil
	return a, b
}

func (n *node) alive() bool { return n.w.at[n.side] == n }

// vanish takes the node out of the world.
func (n *node) vanish() {
	if n.alive() {
		n.w.at[n.side] = nil
	}
	n.w.nodes = slices.DeleteFunc(n.w.nodes, func(other *node) bool { return other == n })
}

func (n *node) retry() {
	if slices.Contains(n.w.nodes, n) {
		n.Retry()
	}
}

func (n *node) PayloadLimit(netip.AddrPort) int { return pathLimit }

func (n *node) Send(packet []byte, to layer.Dest, flags layer.Flags) (uint64, error) {
	w := n.w
	switch {
	case len(packet) > pathLimit && wire.Type(packet[3]).IsData() && flags&layer.AsSocket == 0:
		w.failf("a packet of %d bytes", len(packet))
	case w.chance(w.noRoom):
		if wire.Type(packet[3]).IsData() {
			w.after(roomPause, n.retry)
		}
		return 0, cq.ErrAgain
	case w.chance(w.linkFailure):
		return 0, syscall.ENETUNREACH
	}
	n.packets++
	id, outcome := n.packets, error(nil)
	if w.chance(w.linkFailure) {
		outcome = []error{syscall.ENETDOWN, cq.ErrUnconfirmed}[w.rng.IntN(2)]
	}
	if outcome != nil || flags&layer.TransmitComplete != 0 {
		w.after(w.upTo(w.jitter), func() { n.Transmitted(id, outcome, n.kernel) })
	}
	if outcome == nil || outcome == cq.ErrUnconfirmed && w.chance(0.5) { //nolint:errorlint // never wrapped here
		n.emit(bytes.Clone(packet), to.Peer)
	}
	return id, nil
}

func (n *node) sendRun(packets [][]byte, to layer.Dest) (taken int, last uint64) {
	for _, p := range packets[:n.w.rng.IntN(len(packets)+1)] {
		if _, err := n.Send(p, to, layer.TransmitComplete); err != nil {
			break
		}
		taken++
	}
	return taken, n.packets
}

func (n *node) emit(packet []byte, to netip.AddrPort) {
	w := n.w
	p, _ := wire.Parse(packet) // a version notice is recorded as type 0
	n.wire, n.sizes = append(n.wire, p), append(n.sizes, len(packet))
	for again := to == addrOf(n.side^1); again; again = w.chance(w.duplication) {
		if w.chance(w.loss) {
			continue
		}
		w.after(50*time.Microsecond+w.upTo(w.jitter), func() {
			if w.server != nil && n.side%2 == 0 {
				w.server(n.side+1, &layer.Message{Data: packet, Peer: addrOf(n.side), Local: to.Addr()})
			} else if peer := w.at[n.side^1]; peer != nil {
				peer.hear(packet, addrOf(n.side))
			} else if n.alive() {
				n.ICMP(to, syscall.ECONNREFUSED)
			}
		})
	}
}

func (n *node) hear(packet []byte, from netip.AddrPort) {
	n.Input(&layer.Message{Data: packet, Peer: from, Local: addrOf(n.side).Addr()}, false)
}

func (n *node) send(p []byte, flags layer.Flags) (uint64, error) {
	return n.Session.Send(p, netip.Addr{}, 0, flags)
}

func (n *node) completed() (all []cq.Entry) {
	n.completions.Take(1<<30, func(_ int, e cq.Entry) { all = append(all, e) })
	return all
}
