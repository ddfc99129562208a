//go:build linux

package admission

import (
	"errors"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/ruleset"
)

var flow = Flow{Link: 2, Local: netip.MustParseAddrPort("198.18.0.1:9"), Peer: netip.MustParseAddrPort("198.18.0.2:9")}

// rig is a gate whose kernel is the test. Its rules accept what has an entry.
type rig struct {
	*Gate
	sync.Mutex
	entry, nat bool
	inbound    time.Time // when that admission ends
	prolonged  int
	asked      int
	moves      int
	delay      time.Duration // of each question
	begins     [2]bool       // the rules accept a first datagram
}

func newRig() *rig {
	r := &rig{entry: true}
	r.Gate = New(Config{
		Describe: func(Flow) (f ruleset.Flow, left time.Duration, err error) {
			time.Sleep(r.delay)
			r.with(func() {
				r.asked++
				if r.entry {
					f.Entry = ruleset.Entry{Exists: true, Status: ruleset.SeenReply}
				}
				if r.nat {
					err = errors.New("NAT")
				}
			})
			return f, time.Minute, err
		},
		Walk: func(f ruleset.Flow) ruleset.Verdict {
			if !f.Entry.Exists {
				return ruleset.Verdict{Obstacle: "no entry", NeedsEntry: true}
			}
			if !f.Entry.Replied() && !r.begins[map[bool]direction{true: inward, false: outward}[f.Inbound]] {
				return ruleset.Verdict{Obstacle: "new"}
			}
			return ruleset.Verdict{}
		},
		Prolong:      func(_, _ netip.AddrPort, _ ruleset.Entry, _ time.Duration) { r.with(func() { r.prolonged++ }) },
		AdmitInbound: func(_ Flow, lasts time.Duration) { r.with(func() { r.inbound = time.Now().Add(lasts) }) },
		Sending:      r, Closed: func() {}, Moving: func() { r.moves++ }, Changed: func() {},
	})
	return r
}

func (r *rig) with(fn func()) {
	r.Lock()
	defer r.Unlock()
	fn()
}

// byKernel counts those of 100 datagrams a second that miss the ring.
func (r *rig) byKernel(d direction, lasting time.Duration) (n int) {
	for range lasting / (10 * time.Millisecond) {
		r.with(func() {
			switch {
			case d == outward && r.Admitted(flow):
			case d == inward && time.Now().Before(r.inbound):
				r.Heard(flow.Link, flow.Local.Port(), []packet.Message{{Local: flow.Local.Addr(), Peer: flow.Peer}})
			default:
				r.count(flow, d, 1)
				n++
			}
		})
		time.Sleep(10 * time.Millisecond)
	}
	return n
}

func TestAdmissionFollowsTheEntryAndTheUse(t *testing.T) {
	for _, d := range []direction{inward, outward} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig()
			if n := r.byKernel(d, time.Minute); n != worthwhile {
				t.Fatalf("the kernel carried %d of a lasting flow", n)
			}
			r.with(func() { r.entry = false })
			if n := r.byKernel(d, 2*time.Second); n < 195 || r.Refusal() != "no entry" {
				t.Fatalf("without an entry the kernel carried %d of 200, for %q", n, r.Refusal())
			}
			r.with(func() { r.entry, r.nat = true, true })
			if n := r.byKernel(d, 2*time.Second); n != 200 || r.Refusal() != "NAT" {
				t.Fatalf("under NAT the kernel carried %d of 200, for %q", n, r.Refusal())
			}
			r.with(func() { r.nat = false })
			if n := r.byKernel(d, 5*time.Second); n > 101 || r.Refusal() != "" {
				t.Fatalf("with a new entry the kernel carried %d, for %q", n, r.Refusal())
			}
			time.Sleep(renewal + idleAfter + time.Second)
			r.with(func() {
				if r.Admitted(flow) || time.Now().Before(r.inbound) || r.prolonged < 30 {
					t.Errorf("an idle flow is still admitted, or %d renewals are too few", r.prolonged)
				}
			})
		})
	}
}

func TestFloodOfNewFlowsAllocatesNothing(t *testing.T) {
	r, f := newRig(), flow
	if n := testing.AllocsPerRun(100_000, func() {
		f.Peer = netip.AddrPortFrom(f.Peer.Addr().Next(), 9)
		r.Arrived(f, 1)
		r.Admitted(f)
		r.Attempt(f)
	}); n != 0 || r.Opened() {
		t.Errorf("%v allocations for each flow, and some admitted: %v", n, r.Opened())
	}
}

// crowd has many flows ask for admission, and returns a count of those that may send.
func (r *rig) crowd(flows int) (sending func(heard bool) int) {
	all := make([]Flow, flows)
	for i := range all {
		all[i] = flow
		all[i].Peer = netip.AddrPortFrom(flow.Peer.Addr(), uint16(1+i))
		r.Arrived(all[i], brisk)
		time.Sleep(time.Millisecond)
	}
	return func(heard bool) (n int) {
		r.Lock()
		defer r.Unlock()
		for _, f := range all {
			if heard {
				r.Heard(f.Link, f.Local.Port(), []packet.Message{{Local: f.Local.Addr(), Peer: f.Peer}})
			}
			if r.Admitted(f) {
				n++
			}
		}
		return n
	}
}

func TestManyFlowsFollowTheirEntriesInTime(t *testing.T) {
	const flows, within = 1000, 50 * time.Millisecond
	for name, c := range map[string]struct {
		begins          [2]bool
		before, after   int
		mostAskedInTime int
	}{
		"neither side may begin": {[2]bool{}, maxWatched, 0, 3 * maxWatched},
		"only the peer may":      {[2]bool{inward: true}, flows, 0, 3 * maxWatched},
		"both may":               {[2]bool{true, true}, flows, flows, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig()
			defer r.End()
			r.begins = c.begins
			sending := r.crowd(flows)
			before := sending(true)
			r.with(func() { r.entry, r.asked = false, 0 })
			time.Sleep(within)
			after := sending(false)
			r.with(func() {
				if before != c.before || after != c.after || r.asked > c.mostAskedInTime {
					t.Errorf("%s: %d flows could send, and %d after the flush and %d questions", name, before, after, r.asked)
				}
			})
			time.Sleep(renewal + lap)
			if n := sending(true); n != 0 {
				t.Errorf("%s: %d flows stay without an entry", name, n)
			}
		})
	}
}

// serve has each of many flows ask and be answered at an interval. It returns how many
// took the ring the last time.
func (r *rig) serve(flows int, interval, lasting time.Duration) (onRing int) {
	for range lasting / interval {
		onRing = 0
		for i := range flows {
			f := flow
			f.Peer = netip.AddrPortFrom(flow.Peer.Addr(), uint16(1+i))
			r.with(func() {
				if r.Admitted(f) {
					onRing++
				} else {
					r.Attempt(f)
				}
			})
			if i%10 == 0 {
				time.Sleep(10 * interval / time.Duration(flows))
			}
		}
	}
	return onRing
}

func TestOnlyFewFlowsAreAdmittedThatDoNotRepayIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const flows = 500
		r := newRig()
		defer r.End()
		r.begins = [2]bool{true, true}
		for _, step := range []struct {
			interval time.Duration
			most     int
		}{{400 * time.Millisecond, few}, {100 * time.Millisecond, flows}, {time.Second, few}} {
			if n := r.serve(flows, step.interval, 6*time.Second); n > step.most+1 || n < step.most-10 {
				t.Errorf("with a datagram every %v, %d flows have the ring, want about %d", step.interval, n, step.most)
			}
		}
	})
}

func TestQuestionsInVainAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.nat = true
		r.serve(2000, 50*time.Millisecond, 3*time.Second)
		r.End()
		time.Sleep(2 * tick)
		r.with(func() {
			if r.asked == 0 || r.asked > 3*410 {
				t.Errorf("%d questions in 3 s", r.asked)
			}
		})
	})
}

func TestNewFlowsDoNotDelayALookAtAnEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.delay = time.Millisecond
		r.byKernel(outward, time.Second)
		r.with(func() { r.entry = false })
		for f := flow; f.Peer.Port() < 1000; {
			f.Peer = netip.AddrPortFrom(f.Peer.Addr(), f.Peer.Port()+1)
			r.Arrived(f, brisk)
		}
		time.Sleep(50 * time.Millisecond)
		if r.byKernel(outward, 10*time.Millisecond) == 0 {
			t.Error("the flow has the ring without its entry")
		}
		r.End()
		time.Sleep(time.Second)
	})
}

func TestEveryChangeOfLanesIsAnnounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		defer r.End()
		r.begins[inward] = true
		sending := r.crowd(maxWatched + 1) // of which the last may only answer
		sending(true)
		r.with(func() { r.moves = 0 })
		time.Sleep(3 * tick)
		sending(false)
		sending(true)
		r.with(func() { r.entry = false })
		time.Sleep(2 * tick)
		r.with(func() {
			if r.moves != 2+maxWatched {
				t.Errorf("%d changes, want %d", r.moves, 2+maxWatched)
			}
		})
	})
}
