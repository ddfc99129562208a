package session

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

var (
	schedules = flag.Uint64("schedules", 10000, "how many schedules TestSimulation plays")
	firstSeed = flag.Uint64("first-seed", 1, "the seed of TestSimulation's first schedule")
)

// record is the truth about one message, kept outside the sessions.
type record struct {
	data                        []byte
	level                       layer.Flags
	onWire, received, committed bool
	outcomes                    []error
}

// app is a program with a random script, on one node.
type app struct {
	*node
	sim            *simulation
	number         byte
	sent           []*record // by seq - 1
	from           *app      // the sender of what it has received
	got            uint64
	lost           uint64
	toCommit       []uint64
	readErr        error
	closingAt      time.Duration
	endErr         error
	ended          bool
	left, bereaved bool // it has gone; it has taken its peer for dead
}

// simulation is one schedule. A calm one has no fault and an attentive reader,
// so everything in it must succeed.
type simulation struct {
	*world
	apps             []*app
	calm, bothCall   bool
	restarts, broken bool
	mostApps         int   // no restart makes more
	door             *Door // of the listener that has the odd sides, if there is one
	seen             map[string]int
}

func TestSimulation(t *testing.T) {
	seen := map[string]int{}
	for seed := range *schedules {
		s := &simulation{world: newWorld(t, *firstSeed+seed), seen: seen, mostApps: 6}
		s.play()
	}
	wantVariety(t, seen)
}

func wantVariety(t *testing.T, seen map[string]int, more ...string) {
	t.Log(seen)
	for _, what := range append(more, "EOF", "EOF with loss", "reset", "EPIPE", "confirmed", "unconfirmed", "failed", "duplicate",
		"dead peer", "padded") {
		if *schedules >= 1000 && seen[what] == 0 {
			t.Errorf("no schedule led to %q", what)
		}
	}
}

func pick[T any](w *world, from ...T) T { return from[w.rng.IntN(len(from))] }

func (s *simulation) drawWeather() {
	w := s.world
	if s.calm = w.chance(0.15); !s.calm {
		s.restarts = w.chance(0.4)
		w.weather = weather{
			loss: pick(w, 0, 0.05, 0.2, 0.6), duplication: pick(w, 0, 0.1, 0.4),
			noRoom: pick(w, 0, 0, 0.3), linkFailure: pick(w, 0, 0, 0.05),
			jitter: pick(w, 0, time.Millisecond, 30*time.Millisecond, 400*time.Millisecond),
		}
	}
	w.runs = w.chance(0.5)
	if w.chance(0.5) {
		w.keepAlive = 20*time.Millisecond + 2*w.jitter
	}
}

func (s *simulation) play() {
	s.drawWeather()
	s.bothCall = s.chance(0.3)
	s.startSoon(0)
	s.startSoon(1)
	s.playOut()
}

func (s *simulation) startSoon(side int) {
	s.after(s.upTo(pick(s.world, 0, time.Millisecond, 300*time.Millisecond)), func() { s.start(side) })
}

func (s *simulation) playOut() {
	w := s.world
	w.run(time.Minute)
	if len(w.nodes) > 0 || len(w.events) > 0 {
		w.failf("it has not ended")
	}
	for _, a := range s.apps {
		a.audit()
	}
}

func (s *simulation) start(side int) {
	n := s.open(side, s.chance(0.5))
	if side%2 == 0 || s.bothCall {
		n.Connect(addrOf(side ^ 1))
	}
	s.runApp(n)
}

func (s *simulation) runApp(n *node) {
	a := &app{node: n, sim: s, number: byte(len(s.apps))}
	s.apps = append(s.apps, a)
	a.step(5+s.rng.IntN(30), pick(s.world, 100*time.Microsecond, 5*time.Millisecond, 20*time.Millisecond))
}

// step does one random thing, and schedules the next.
func (a *app) step(left int, pace time.Duration) {
	w, s := a.w, a.sim
	switch {
	case s.restarts && len(s.apps) < s.mostApps && w.chance(0.03):
		s.broken = true
		a.leave(true, w.chance(0.5))
		if s.door == nil || a.side%2 == 0 {
			w.after(w.upTo(pick(w, 0, 50*time.Millisecond)), func() { s.start(a.side) })
		}
		return
	case left == 0:
		a.CloseWrite()
		a.closingAt = w.now
		a.finish()
		return
	case w.chance(0.6):
		for range 1 + w.rng.IntN(6) {
			a.sendOne()
		}
	case w.chance(0.2):
		a.Flush()
	}
	if s.calm || w.chance(0.5) {
		a.read()
	}
	w.after(w.upTo(pace), func() { a.step(left-1, pace) })
}

func (a *app) sendOne() {
	w := a.w
	r := &record{level: pick(w, 0, 0, layer.TransmitComplete, layer.DeliveryComplete, layer.CommitComplete)}
	r.data = bytes.Repeat([]byte{byte(w.rng.Uint32())}, pick(w, 1, 10, 60, 150, pathLimit-wire.HeaderSize))
	r.data[0] = a.number
	flags := r.level | pick(w, 0, layer.More, layer.More)
	var seq uint64
	var err error
	if flags == layer.More && w.chance(0.5) {
		seq, _ = a.Pack(r.data)
	} else if flags == layer.More {
		if n, last := a.PackAll([][]byte{r.data}); n == 1 {
			seq = last
		}
	}
	if seq == 0 {
		seq, err = a.send(r.data, flags)
	}
	if err != nil {
		a.note(err)
		if a.sim.calm && !errors.Is(err, syscall.EDESTADDRREQ) {
			w.failf("Send: %v", err)
		}
	} else if a.sent = append(a.sent, r); seq != uint64(len(a.sent)) {
		w.failf("message %d got seq %d", len(a.sent), seq)
	}
}

func (a *app) gaveUp() bool { return a.bereaved || errors.Is(a.fault, syscall.ETIMEDOUT) }

// judgeDeath requires a cause for taking the peer for dead.
func (a *app) judgeDeath() {
	if a.bereaved || !a.gaveUp() {
		return
	}
	a.bereaved = true
	a.sim.seen["dead peer"]++
	if a.w.loss <= 0.2 && slices.ContainsFunc(a.sim.apps, func(b *app) bool { return b.id == a.peerID && !b.left }) {
		a.w.failf("app %d took a live peer for dead", a.number)
	}
}

func (a *app) note(err error) {
	switch {
	case errors.Is(err, syscall.ECONNRESET):
		if a.sim.seen["reset"]++; !a.sim.broken && !slices.ContainsFunc(a.sim.apps, (*app).gaveUp) {
			a.w.failf("a reset though nobody aborted or restarted")
		}
	case errors.Is(err, syscall.EPIPE):
		a.sim.seen["EPIPE"]++
	case errors.Is(err, syscall.EPROTO), errors.Is(err, syscall.EPROTONOSUPPORT):
		a.w.failf("%v", err)
	}
}

func (a *app) read() {
	w := a.w
	for a.readErr == nil && a.Readable() {
		b, err := a.Take(1 + w.rng.IntN(8))
		if err != nil {
			a.readFailed(err)
			continue
		}
		for _, m := range b.Messages {
			a.receive(m)
		}
		a.Return(b)
	}
	a.toCommit = slices.DeleteFunc(a.toCommit, func(seq uint64) bool {
		if !a.sim.calm && w.chance(0.5) {
			return w.chance(0.3) // later, or never
		}
		a.from.sent[seq-1].committed = true
		if err := a.Commit(seq); err != nil && !errors.Is(err, syscall.ECONNRESET) && !a.gaveUp() {
			w.failf("Commit(%d): %v", seq, err)
		}
		return true
	})
	a.collect()
}

func (a *app) receive(m layer.Message) {
	from := a.sim.apps[m.Data[0]]
	if a.from != nil && a.from != from {
		a.w.failf("app %d has messages of both %d and %d", a.number, a.from.number, from.number)
	}
	r := from.sent[m.Seq-1]
	if r.received || !bytes.Equal(m.Data, r.data) || m.Peer != addrOf(from.side) || from.side != a.side^1 {
		a.w.failf("got %+v, sent %+v", m, r)
	}
	a.from, r.received, a.toCommit = from, true, append(a.toCommit, m.Seq)
	a.got++
}

func (a *app) readFailed(err error) {
	a.note(err)
	if errors.Is(err, syscall.ECONNRESET) || a.gaveUp() {
		a.readErr = err
	}
	if !errors.Is(err, io.EOF) {
		if a.sim.calm {
			a.w.failf("read: %v", err)
		}
		return
	}
	a.readErr = err
	i := slices.IndexFunc(a.sim.apps, func(b *app) bool { return b.id == a.peerID })
	st, sent := a.Stats(), uint64(len(a.sim.apps[i].sent))
	if st.Received != a.got || a.got+st.Lost != sent || a.sim.apps[i].closingAt == 0 {
		a.w.failf("EOF after %d of %d messages: %+v", a.got, sent, st)
	}
	a.sim.seen["EOF"]++
	a.sim.seen["EOF with loss"] += int(min(st.Lost, 1))
}

// collect judges each completion by what has happened up to now.
func (a *app) collect() {
	a.judgeDeath()
	for _, e := range a.completed() {
		if e.Seq == 0 {
			if a.sim.calm && a.readErr == nil {
				a.w.failf("completion %+v", e)
			}
			continue
		}
		r := a.sent[e.Seq-1]
		r.outcomes = append(r.outcomes, e.Err)
		if e.Err == nil && (r.level == 0 || r.level == layer.DeliveryComplete && !r.received ||
			r.level == layer.CommitComplete && !r.committed) {
			a.w.failf("a false success for %d: %+v", e.Seq, r)
		}
	}
	lost := a.Stats().Lost
	if lost < a.lost {
		a.w.failf("Lost fell from %d to %d", a.lost, lost)
	}
	a.lost = lost
}

// finish reads on until both streams have ended, or its patience has.
func (a *app) finish() {
	w := a.w
	a.read()
	waited := w.now - a.closingAt
	if !a.ended && a.Ended() {
		a.ended, a.endErr = true, a.EndError()
	}
	// The handshake may take one ConfirmTimeout, and the peer's word another.
	if !a.ended && waited > 2*confirmTimeout+w.jitter+100*time.Millisecond {
		w.failf("CloseWrite still waits after %v", waited)
	}
	if a.ended && (a.readErr != nil || waited > 3*confirmTimeout || !a.sim.calm && w.chance(0.05)) && a.Ended() {
		a.leave(false, true)
		return
	}
	w.after(20*time.Millisecond, a.finish)
}

// leave ends the node: in order, by Abort, or by a crash that tells nobody.
func (a *app) leave(abort, tell bool) {
	loss := a.w.loss
	if !tell {
		a.w.loss = 1
	}
	a.judgeDeath()
	a.Leave(abort)
	a.w.loss, a.left = loss, true
	if a.vanish(); a.sim.door != nil && a.side%2 == 1 {
		a.sim.door.Remember(a.Farewell())
	}
	a.Released()
	a.collect()
}

func (a *app) auditWire() {
	for _, p := range a.wire {
		if p.Type == wire.Padded {
			a.sim.seen["padded"]++
		}
		for i := 0; p.Type.IsData() && i < p.Count; i++ {
			r := a.sent[p.Word-1+uint64(i)]
			if r.onWire {
				a.w.failf("%+v was sent twice", r)
			}
			r.onWire = true
		}
	}
}

func (a *app) audit() {
	w, seen := a.w, a.sim.seen
	a.auditWire()
	st, failed := a.Stats(), uint64(0)
	for _, r := range a.sent {
		err := errors.Join(r.outcomes...)
		switch {
		case len(r.outcomes) > 1, len(r.outcomes) == 0 && (r.level != 0 || !r.onWire),
			a.sim.calm && (err != nil || !r.received), err == nil && !r.onWire:
			w.failf("app %d: %+v", a.number, r)
		case errors.Is(err, cq.ErrUnconfirmed):
			seen["unconfirmed"]++
		case err != nil && r.onWire:
			w.failf("failed, yet on the wire: %+v", r)
		case err != nil:
			failed++
		case r.level > layer.TransmitComplete:
			seen["confirmed"]++
		}
	}
	if st.Accepted != uint64(len(a.sent)) || st.Accepted != st.Transmitted+st.Failed+st.Unconfirmed || st.Failed != failed {
		w.failf("%d sent and %d failed, but %+v", len(a.sent), failed, st)
	}
	if a.sim.calm && (a.endErr != nil || !errors.Is(a.readErr, io.EOF)) {
		w.failf("app %d: CloseWrite gave %v, read %v", a.number, a.endErr, a.readErr)
	}
	seen["failed"] += int(failed)
	seen["duplicate"] += int(st.Dropped)
}
