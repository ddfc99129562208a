package admission

import (
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xdpfab/xdpfab/internal/packet"
)

var flow = Flow{Link: 2, Local: netip.MustParseAddrPort("198.18.0.1:9"), Peer: netip.MustParseAddrPort("198.18.0.2:9")}

// rig is a gate whose kernel is the test.
type rig struct {
	*Gate
	sending sync.Mutex
	nat     bool
	inbound chan time.Duration // how long each admission lasts
}

func newRig() *rig {
	r := &rig{inbound: make(chan time.Duration, 16)}
	r.Gate = New(Config{
		Tracked:      func(_, _ netip.AddrPort, _ time.Duration) bool { return !r.nat },
		AdmitInbound: func(_ Flow, _, until time.Duration) { r.inbound <- until },
		Sending:      &r.sending, Closed: func() {}, Changed: func() {},
	})
	time.Sleep(time.Millisecond)
	return r
}

func frame(tos uint8) []byte {
	h, buf := packet.NewHeader(packet.Flow{Src: flow.Local, Dst: flow.Peer, TOS: tos, TTL: 64}), make([]byte, 128)
	return buf[:h.Put(buf, nil, 0)]
}

// send reports whether a datagram took the ring. A witness leaves as left, or not at all.
func (r *rig) send(left []byte) bool {
	r.sending.Lock()
	ring := r.Admitted(flow)
	witness := !ring && r.Attempt(flow, func() []byte { return frame(0) })
	r.sending.Unlock()
	if witness && left != nil {
		r.Left(left, time.Now())
	}
	synctest.Wait()
	return ring
}

// onRing counts those of 100 datagrams a second that take the ring.
func (r *rig) onRing(d time.Duration, left []byte) (n int) {
	for range d / (10 * time.Millisecond) {
		if r.send(left) {
			n++
		}
		time.Sleep(10 * time.Millisecond)
	}
	return n
}

func TestSendsNeedEvidenceAndRenewIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		if n := r.onRing(3*time.Second, nil) + r.onRing(3*time.Second, frame(0x20)); n != 0 {
			t.Fatalf("%d took the ring though none left, or a rule rewrote them", n)
		}
		r.onRing(askInterval+sweepInterval, frame(0))
		if n := r.onRing(20*time.Second, frame(0)); n < 1990 || n == 2000 {
			t.Fatalf("of 2000 in a busy flow, %d took the ring", n)
		}
		r.onRing(lifetime, nil)
		if n := r.onRing(time.Second, nil); n != 0 {
			t.Errorf("%d took the ring over %v after the kernel began to drop", n, lifetime)
		}
		time.Sleep(lifetime)
	})
}

func TestArrivalsAdmitFromTheThirdOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := time.Now()
		r := newRig()
		arrive := func(datagrams int, at time.Time) int {
			r.Arrived(flow, datagrams, at)
			synctest.Wait()
			return len(r.inbound)
		}
		if arrive(5, old) != 0 || arrive(2, time.Now()) != 0 {
			t.Fatal("datagrams from before the gate, or only two, were enough")
		}
		at := time.Now()
		time.Sleep(time.Second)
		if arrive(1, at) != 1 || <-r.inbound != lifetime-time.Second {
			t.Fatal("the third does not admit the flow for 5 s from its arrival")
		}
		r.nat = true
		if time.Sleep(renewal); arrive(1, time.Now()) != 0 || !r.Translated() {
			t.Fatal("a flow under NAT was admitted")
		}
	})
}

func TestFloodOfNewFlowsAllocatesNothing(t *testing.T) {
	r, f := newRig(), flow
	if n := testing.AllocsPerRun(100_000, func() {
		f.Peer = netip.AddrPortFrom(f.Peer.Addr().Next(), 9)
		r.Arrived(f, 1, time.Now())
		r.Admitted(f)
		r.Attempt(f, nil)
	}); n != 0 || len(r.inbound) != 0 {
		t.Errorf("%v allocations for each flow, and %d admitted", n, len(r.inbound))
	}
}
