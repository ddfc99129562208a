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
}

func newRig() *rig {
	r := &rig{entry: true}
	r.Gate = New(Config{
		Describe: func(Flow) (f ruleset.Flow, err error) {
			r.with(func() {
				if f.Entry.Exists = r.entry; r.nat {
					err = errors.New("NAT")
				}
			})
			return f, err
		},
		Walk: func(f ruleset.Flow) ruleset.Verdict {
			if !f.Entry.Exists {
				return ruleset.Verdict{Obstacle: "no entry", NeedsEntry: true}
			}
			return ruleset.Verdict{}
		},
		Prolong:      func(_, _ netip.AddrPort, _ ruleset.Entry, _ time.Duration) { r.with(func() { r.prolonged++ }) },
		AdmitInbound: func(_ Flow, lasts time.Duration) { r.with(func() { r.inbound = time.Now().Add(lasts) }) },
		Sending:      r, Closed: func() {}, Changed: func() {},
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
