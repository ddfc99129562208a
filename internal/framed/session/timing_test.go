package session

import (
	"errors"
	"io"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// The virtual clock shows exactly what a loaded machine only shows roughly.

func TestDeadPeerCostsConfirmTimeout(t *testing.T) {
	for _, met := range []bool{false, true} {
		w := newWorld(t, 1)
		a, want := w.open(0, false), error(syscall.ETIMEDOUT)
		if met {
			a, _ = w.pair(false)
			want = cq.ErrUnconfirmed
		} else {
			a.Connect(addrs[1])
		}
		w.loss = 1
		if _, err := a.send(nil, layer.CommitComplete); err != nil {
			t.Fatal(err)
		}
		a.CloseWrite()
		if w.run(confirmTimeout - 1); a.Ended() || len(a.completed()) > 0 {
			t.Errorf("met %v: gave up early", met)
		}
		w.run(1)
		if got := a.completed(); !a.Ended() || !errors.Is(a.EndError(), cq.ErrUnconfirmed) || len(got) != 1 || !errors.Is(got[0].Err, want) {
			t.Errorf("met %v: ended %v with %v, completions %+v", met, a.Ended(), a.EndError(), got)
		}
	}
}

func TestAbsentPeerStallsSenderOnce(t *testing.T) {
	w := newWorld(t, 1)
	a := w.open(0, false)
	a.Connect(addrs[1])
	for a.stats.Accepted < 10*heldPackets {
		if _, err := a.send(nil, 0); errors.Is(err, cq.ErrAgain) {
			w.run(time.Millisecond)
		} else if err != nil {
			t.Fatal(err)
		}
	}
	if st := a.Stats(); w.now != confirmTimeout || st.Failed != 9*heldPackets {
		t.Errorf("took %v, %+v", w.now, st)
	}
}

func TestEndWaitsForWhatItOvertook(t *testing.T) {
	w := newWorld(t, 1)
	a, _ := w.pair(false)
	a.hear(packetTo(a.id, wire.End, 3), addrs[1])
	for seq := range uint64(2) {
		w.run(grace - 1)
		a.hear(packetTo(a.id, wire.Data, seq+1), addrs[1])
		b, err := a.Take(9)
		if err != nil {
			t.Fatal(err)
		}
		a.Return(b)
	}
	w.run(grace)
	a.hear(packetTo(a.id, wire.Data, 3), addrs[1])
	if _, err := a.Take(9); !errors.Is(err, io.EOF) || a.Stats() != (layer.Stats{Received: 2, Lost: 1, Dropped: 1}) {
		t.Errorf("%v, %+v", err, a.Stats())
	}
}

func TestAcksAreRangesAndOnlyOnRequest(t *testing.T) {
	w := newWorld(t, 1)
	a, b := w.pair(true)
	for _, level := range []layer.Flags{0, layer.TransmitComplete, layer.DeliveryComplete} {
		for range 100 {
			if _, err := a.send(nil, level|layer.More); err != nil {
				t.Fatal(err)
			}
		}
		w.run(10 * time.Millisecond)
		for b.Readable() {
			batch, _ := b.Take(1)
			if err := b.Commit(batch.Messages[0].Seq); err != nil {
				t.Fatal(err)
			}
			b.Return(batch)
		}
		w.run(time.Second)
	}
	if len(b.wire) != 1+ackRepeats || a.Deadline() != Never || b.Deadline() != Never {
		t.Fatalf("the receiver sent %+v; deadlines %v and %v", b.wire, a.Deadline(), b.Deadline())
	}
	for _, p := range b.wire {
		if p.Type != wire.Delivered || p.Count != 1 || p.Range(0) != (wire.Range{First: 201, Count: 100}) {
			t.Errorf("the receiver sent %+v", p)
		}
	}
}
