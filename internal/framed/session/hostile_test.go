package session

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

var stranger = netip.MustParseAddrPort("198.18.9.9:9")

func packetTo(id uint32, t wire.Type, word uint64, body ...byte) []byte {
	return append(wire.Header{Type: t, ID: id, Word: word}.Append(nil), body...)
}

// everyType returns one valid packet of each type that carries an ID.
func everyType(id uint32) (all [][]byte) {
	for t := wire.Cookie; t <= wire.Busy; t++ {
		all = append(all, wire.AppendHandshake(nil, t, id, 77, 1))
	}
	for _, t := range []wire.Type{wire.Data, wire.Packed, wire.End, wire.EndAck, wire.Close, wire.Reset, wire.Probe} {
		all = append(all, packetTo(id, t, 1, 0, 0))
	}
	one := []wire.Range{{First: 1, Count: 1}}
	return append(all, wire.AppendAck(nil, wire.Delivered, id, one), wire.AppendAck(nil, wire.Committed, id, one))
}

func TestStraysChangeNothing(t *testing.T) {
	w := newWorld(t, 1)
	a, b := w.pair(false)
	if _, err := a.send(nil, layer.DeliveryComplete); err != nil {
		t.Fatal(err)
	}
	w.run(time.Millisecond)
	want := a.Stats()
	hear := func(from netip.AddrPort, packets ...[]byte) {
		for _, p := range packets {
			a.hear(p, from)
			want.Stray++
		}
	}
	hear(addrs[1], everyType(a.id+1)...)
	hear(stranger, everyType(a.id)...)
	hear(stranger, packetTo(b.id, wire.Reset, 0))
	hear(addrs[1], wire.AppendHandshake(nil, wire.Hello, 0, 77, 0), []byte("plain"), packetTo(a.id, 0x7f, 0))
	w.run(10 * time.Millisecond)
	if got := a.Stats(); got != want || a.state != established || b.state != established || a.Readable() || len(a.completed()) > 0 {
		t.Errorf("states %d and %d, stats %+v, want %+v", a.state, b.state, got, want)
	}
}

func TestListenerAdoptsOnlyItsCookie(t *testing.T) {
	w := newWorld(t, 1)
	l := w.open(1, false)
	l.hear(wire.AppendHandshake(nil, wire.Hello, 0, 5, 0), stranger)
	l.hear(wire.AppendHandshake(nil, wire.Hello, 0, 6, 0), addrs[0])
	first, second := l.wire[0].Cookie(), l.wire[1].Cookie()
	for _, echo := range []struct {
		from   netip.AddrPort
		id     uint32
		cookie uint64
	}{{addrs[0], 6, first}, {addrs[0], 5, second}, {stranger, 6, second}, {netip.AddrPortFrom(addrs[0].Addr(), 3), 6, second}} {
		if l.hear(wire.AppendHandshake(nil, wire.Echo, l.id, echo.id, echo.cookie), echo.from); l.Peer().IsValid() {
			t.Fatalf("adopted %+v", echo)
		}
	}
	l.hear(wire.AppendHandshake(nil, wire.Echo, l.id, 6, second), addrs[0])
	l.hear(wire.AppendHandshake(nil, wire.Echo, l.id, 5, first), stranger)
	if l.Peer() != addrs[0] || l.wire[2].Type != wire.Welcome || l.wire[3].Type != wire.Busy {
		t.Errorf("peer %v after sending %+v", l.Peer(), l.wire)
	}
}

func TestAnswersToStraysAreLimited(t *testing.T) {
	w := newWorld(t, 1)
	a, _ := w.pair(false)
	for range 10000 {
		a.hear(packetTo(a.id+1, wire.Data, 1), stranger)
		w.run(10 * time.Microsecond)
	}
	if n := len(a.wire); n < 100 || n > 120 {
		t.Errorf("%d answers in 100 ms, want one a millisecond and a burst", n)
	}
}

func TestAckForUnsentMessageIsIgnored(t *testing.T) {
	w := newWorld(t, 1)
	a, _ := w.pair(true)
	if _, err := a.send(nil, layer.More|layer.DeliveryComplete); err != nil {
		t.Fatal(err)
	}
	all := []wire.Range{{First: 1, Count: 1 << 31}}
	a.hear(wire.AppendAck(nil, wire.Delivered, a.id, all), addrs[1])
	w.run(10 * time.Millisecond)
	a.hear(wire.AppendAck(nil, wire.Committed, a.id, all), addrs[1])
	w.run(2 * confirmTimeout)
	if got := a.completed(); len(got) != 1 || got[0].Err == nil {
		t.Errorf("completions %+v, want one without a word", got)
	}
}

func heapInUse() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestStateIsBounded(t *testing.T) {
	const packets, most = 400_000, 12 << 20
	packed := func(entry uint16) []byte {
		return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, entry), entry)
	}
	for name, c := range map[string]struct {
		packet func(id uint32, i uint64) []byte
		reads  bool
	}{
		"nobody reads":    {func(id uint32, i uint64) []byte { return packetTo(id, wire.Data, i, make([]byte, 100)...) }, false},
		"nobody commits":  {func(id uint32, i uint64) []byte { return packetTo(id, wire.Packed, 3*i, packed(2<<14)...) }, true},
		"no room for ack": {func(id uint32, i uint64) []byte { return packetTo(id, wire.Packed, 3*i, packed(1<<14)...) }, true},
		"many callers":    {func(_ uint32, i uint64) []byte { return wire.AppendHandshake(nil, wire.Hello, 0, uint32(i), 0) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			a, _ := w.pair(false)
			w.noRoom = 1
			before := heapInUse()
			for i := range uint64(packets) {
				if a.hear(c.packet(a.id, i+1), addrs[1]); c.reads && a.Readable() {
					b, _ := a.Take(64)
					a.Return(b)
				}
			}
			if grown := heapInUse() - before; grown > most || len(a.acks[0].fresh) > maxAckRanges {
				t.Errorf("grew by %d bytes, with %d ranges", grown, len(a.acks[0].fresh))
			}
			if st := a.Stats(); st.Received+st.Dropped+st.Stray+uint64(a.in.unread) < packets {
				t.Errorf("packets went uncounted: %+v", st)
			}
		})
	}
}

// FuzzInput gives an established session packets from its peer's address, with
// the right ID. Each is prefixed with its length.
func FuzzInput(f *testing.F) {
	var all []byte
	for _, p := range everyType(0) {
		p = append([]byte{byte(len(p))}, p...)
		all = append(all, p...)
		f.Add(p)
	}
	f.Add(all)
	f.Fuzz(func(t *testing.T, script []byte) {
		w := newWorld(t, 1)
		a, _ := w.pair(false)
		w.loss = 1
		_, _ = a.send(nil, layer.CommitComplete)
		given := map[uint64]bool{}
		for len(script) > 0 {
			n := min(int(script[0]), len(script)-1)
			p := append([]byte(nil), script[1:1+n]...)
			if script = script[1+n:]; n >= wire.HeaderSize {
				binary.BigEndian.PutUint32(p[4:], a.id)
			}
			a.hear(p, addrs[1])
			for a.in.unread > 0 {
				b, _ := a.Take(3)
				for _, m := range b.Messages {
					if err := a.Commit(m.Seq); given[m.Seq] || errors.Is(err, syscall.EINVAL) {
						t.Fatalf("seq %d: twice %v, Commit %v", m.Seq, given[m.Seq], err)
					}
					given[m.Seq] = true
				}
				a.Return(b)
			}
			w.run(time.Millisecond)
		}
		a.CloseWrite()
		w.run(2 * confirmTimeout)
		if st := a.Stats(); !a.Ended() || len(a.completed()) != 1 || st.Lost+st.Received > wire.MaxSeq {
			t.Fatalf("ended %v, %+v", a.Ended(), st)
		}
	})
}

// The end that got the Echo may already be sending. If its successor were let in
// under the same ID, that stream would pass for the successor's.
func TestEchoingCallerAnswersNoSuccessor(t *testing.T) {
	w := newWorld(t, 1)
	a := w.open(0, false)
	a.Connect(addrs[1])
	a.hear(wire.AppendHandshake(nil, wire.Hello, 0, 6, 0), addrs[1])
	cookie := a.wire[1].Cookie()
	a.hear(wire.AppendHandshake(nil, wire.Cookie, a.id, 5, 1), addrs[1])
	a.hear(wire.AppendHandshake(nil, wire.Echo, a.id, 6, cookie), addrs[1])
	a.hear(wire.AppendHandshake(nil, wire.Welcome, a.id, 6, 0), addrs[1])
	if a.state != echoing || a.peerID != 5 || a.Stats().Stray != 2 {
		t.Errorf("state %d with peer %d, %+v", a.state, a.peerID, a.Stats())
	}
}
