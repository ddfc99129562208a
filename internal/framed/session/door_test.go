package session

import (
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// doorLink sends each of the door's packets as the side that faces its address.
type doorLink struct {
	w      *world
	nobody *Session
}

func (l doorLink) PayloadLimit(netip.AddrPort) int { return pathLimit }

func (l doorLink) Send(packet []byte, to layer.Dest, flags layer.Flags) (uint64, error) {
	side := int(to.Peer.Port()-addrs[0].Port()) + 1
	return (&node{Session: l.nobody, w: l.w, side: side}).Send(packet, to, flags)
}

// serve puts a listener at the server's address, as package framed does.
func (w *world) serve(room func() bool, accepted func(*node)) *Door {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], w.rng.Uint64())
	d := NewDoor(doorLink{w, New(Config{})}, func() time.Duration { return w.now }, seed)
	w.server = func(side int, m *layer.Message) {
		if n := w.at[side]; n != nil && n.Takes(m) {
			n.Input(m, false)
		} else if caller, ok := d.Input(m, room()); ok {
			accepted(w.openWith(side, w.chance(0.5), func(c Config) *Session { return Accept(c, caller) }))
		}
	}
	return d
}

// TestSimulationWithManyPeers holds each connection of a listener to what
// TestSimulation requires of a pair.
func TestSimulationWithManyPeers(t *testing.T) {
	seen := map[string]int{}
	for seed := range *schedules / 20 {
		s := &simulation{world: newWorld(t, *firstSeed+seed), seen: seen, mostApps: 6 * mostPeers}
		s.drawWeather()
		full := pick(s.world, 0, 0.5)
		ids := map[uint32]bool{}
		s.door = s.serve(func() bool { return !s.chance(full) }, func(n *node) {
			if ids[n.id] {
				s.failf("connection %x was accepted twice", n.id)
			}
			ids[n.id] = true
			seen["accepted"]++
			s.runApp(n)
		})
		for peer := range 2 + s.rng.IntN(mostPeers-1) {
			s.startSoon(2 * peer)
		}
		s.playOut()
	}
	wantVariety(t, seen, "accepted")
}

// lastPacket is a link that keeps only that.
type lastPacket struct {
	wire.Packet
	sent int
}

func (l *lastPacket) PayloadLimit(netip.AddrPort) int { return pathLimit }

func (l *lastPacket) Send(packet []byte, _ layer.Dest, _ layer.Flags) (uint64, error) {
	l.Packet, _ = wire.Parse(packet)
	l.sent++
	return 0, nil
}

// visitor talks to a door by hand, slowly enough for every answer to be sent.
type visitor struct {
	*Door
	heard lastPacket
	clock time.Duration
}

func newVisitor() *visitor {
	v := new(visitor)
	v.Door = NewDoor(&v.heard, func() time.Duration { return v.clock }, [32]byte{1})
	return v
}

func nthAddr(i int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, 13: byte(i >> 16), 14: byte(i >> 8), 15: byte(i)}), 9)
}

func (v *visitor) say(from netip.AddrPort, packet []byte) (letIn bool) {
	v.clock += time.Millisecond
	_, letIn = v.Input(&layer.Message{Data: packet, Peer: from}, true)
	return letIn
}

// greet returns the Echo that answers the door's Cookie.
func (v *visitor) greet(from netip.AddrPort) []byte {
	v.say(from, wire.AppendHandshake(nil, wire.Hello, 0, 5, 0))
	return wire.AppendHandshake(nil, wire.Echo, v.heard.Source(), 5, v.heard.Cookie())
}

func TestHellosLeaveNoState(t *testing.T) {
	const callers = 1_000_000
	v := newVisitor()
	echo, hello := v.greet(stranger), wire.AppendHandshake(nil, wire.Hello, 0, 5, 0)
	before := heapInUse()
	for i := range callers {
		if v.say(nthAddr(i), hello) || v.heard.Type != wire.Cookie {
			t.Fatalf("caller %d got %+v", i, v.heard)
		}
	}
	if grown := heapInUse() - before; grown > 16<<10 || v.heard.sent != callers+1 {
		t.Errorf("grew by %d bytes, and sent %d cookies", grown, v.heard.sent)
	}
	if !v.say(stranger, echo) {
		t.Error("the flood has spoilt an earlier cookie")
	}
}

func TestCookieLetsInItsCallerOnce(t *testing.T) {
	v := newVisitor()
	echo := v.greet(stranger)
	for _, at := range []int{7, 11, 23} { // the two IDs, and the cookie
		echo[at]++
		if v.say(stranger, echo) {
			t.Errorf("let in with byte %d changed", at)
		}
		echo[at]--
	}
	if v.say(addrs[0], echo) || !v.say(stranger, echo) {
		t.Fatal("the cookie is not for its caller's address alone")
	}
	before, patient := heapInUse(), v.greet(addrs[0])
	for i := range 10 * keyUses {
		if !v.say(nthAddr(i), v.greet(nthAddr(i))) {
			t.Fatalf("caller %d was not let in", i)
		}
		v.Remember(Farewell{connection: connection{nthAddr(i), 1}})
		if i%1000 == 0 && (v.say(stranger, echo) || v.heard.Type != wire.Reset) {
			t.Fatalf("after %d others, a copy of the Echo got %+v", i, v.heard)
		}
		if i == keyUses && !v.say(addrs[0], patient) {
			t.Error("a cookie has not outlasted its key's successor")
		}
	}
	if grown := heapInUse() - before; grown > 2<<20 || v.Stray() == 0 {
		t.Errorf("grew by %d bytes, with %d strays", grown, v.Stray())
	}
}

func TestDoorAnswersStraysSparingly(t *testing.T) {
	v := newVisitor()
	for _, p := range everyType(7) {
		before, kind := v.heard.sent, wire.Type(p[3])
		silent := kind == wire.Reset || kind == wire.Close || kind == wire.Busy
		if v.say(stranger, p) || silent != (v.heard.sent == before) || v.heard.Header != (wire.Header{Type: wire.Reset, ID: 7}) {
			t.Errorf("type %#x got %+v", kind, v.heard)
		}
	}
	before := v.heard.sent
	for range 1000 {
		v.Input(&layer.Message{Data: packetTo(7, wire.Data, 1), Peer: stranger}, true)
	}
	if n := v.heard.sent - before; n > 16 {
		t.Errorf("%d answers at once", n)
	}
}

func TestFullDoorSaysBusyUntilThereIsRoom(t *testing.T) {
	w, room := newWorld(t, 1), false
	w.serve(func() bool { return room }, func(*node) {})
	a := w.open(0, false)
	a.Connect(addrs[1])
	if w.run(time.Second); !errors.Is(a.Hint(), errBusy) || w.at[1] != nil {
		t.Fatalf("hint %v", a.Hint())
	}
	room = true
	if w.run(time.Second); a.state != established {
		t.Errorf("state %d", a.state)
	}
}

func TestLostCloseIsNoAbort(t *testing.T) {
	w := newWorld(t, 1)
	d := w.serve(func() bool { return true }, func(*node) {})
	a := w.open(0, false)
	a.Connect(addrs[1])
	w.run(time.Second)
	b := w.at[1]
	w.loss = 1
	b.Leave(false)
	b.vanish()
	d.Remember(b.Farewell())
	w.loss = 0
	if _, err := a.send(nil, 0); err != nil {
		t.Fatal(err)
	}
	w.run(time.Second)
	_, readErr := a.Take(1)
	if _, err := a.send(nil, 0); !errors.Is(err, syscall.EPIPE) || !errors.Is(readErr, io.EOF) {
		t.Errorf("Send gives %v, and Take %v", err, readErr)
	}
}
