package batch_test

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// link is the index of the interface that directPath leads through.
var link int

// directPath returns a real path, which only a Table can make.
func directPath(t *testing.T) *connect.Path {
	p := nettest.Pair(t, testenv.Options{})
	peer := nettest.IPv4.Addr(p.B, 9)
	table := nettest.In(t, p.A.Host, func() (*connect.Table, error) {
		return connect.Open(connect.Config{Local: nettest.IPv4.Addr(p.A, 9), TTL4: 64})
	})
	t.Cleanup(table.Close)
	link = p.A.Index
	table.SetFastPath(link, 1514)
	table.Resolve(table.Lookup(peer, netip.Addr{}))
	nettest.Until(t, "the next hop is known", func() bool { return table.Lookup(peer, netip.Addr{}).Direct > 0 })
	return table.Lookup(peer, netip.Addr{})
}

// run holds its queue's lock throughout, so that no timer draws a fate.
type run struct {
	*batch.Queue
	dev      *device
	asked    map[uint64]bool
	outcomes map[uint64]error
}

func newRun(t *rapid.T, g generation, backPressure bool) *run {
	r := &run{asked: map[uint64]bool{}, outcomes: map[uint64]error{}}
	r.dev = &device{t: t, generation: g, mem: make([]byte, frames*frameSize), wire: map[uint64]int{}}
	_ = r.dev.Reset()
	r.Queue = batch.New(batch.Config{MaxDelay: -1, Report: func(o batch.Outcome) {
		if _, twice := r.outcomes[o.Seq]; twice || o.Asked != r.asked[o.Seq] {
			t.Fatalf("%+v is a second outcome, or was not asked for like that", o)
		}
		r.outcomes[o.Seq] = o.Err
	}})
	r.Lock()
	r.SetRing(batch.Ring{
		Device: r.dev, Interface: link, Frames: r.dev.mem, FrameSize: frameSize, ZeroCopy: g == zeroCopy, Exact: g != whenDry,
		BackPressure: backPressure,
	})
	return r
}

// Put returns only the seq, as no datagram of a run asks for batch.Now.
func (r *run) Put(path *connect.Path, p []byte, o batch.Options) uint64 {
	seq, _ := r.Queue.Put(path, p, o)
	return seq
}

func (r *run) next(size int) []byte { return payload(r.Stats().Accepted+1, size) }

func (r *run) judge(t *rapid.T) {
	var want batch.Stats
	got := r.Stats()
	for seq := uint64(1); seq <= got.Accepted; seq++ {
		err, reported := r.outcomes[seq]
		seen := r.dev.wire[seq]
		switch {
		case r.asked[seq] && !reported, seen > 1:
			t.Fatalf("datagram %d: reported %v, on the wire %d times", seq, reported, seen)
		case errors.Is(err, cq.ErrUnconfirmed):
			want.Unconfirmed++
		case (err == nil) != (seen == 1):
			t.Fatalf("datagram %d has the outcome %v, and was on the wire %d times", seq, err, seen)
		case err == nil:
			want.Transmitted++
		default:
			want.Failed++
		}
	}
	if want.Accepted, want.Kicks = got.Accepted, got.Kicks; got != want {
		t.Fatalf("stats are %+v, want %+v", got, want)
	}
	if g := r.dev.generation; got.Unconfirmed > 0 && (g == whenSent || g == always) {
		t.Fatalf("%d are unconfirmed on a kernel that says enough", got.Unconfirmed)
	}
}

func TestOutcomesAreTrueOnEveryKernel(t *testing.T) {
	path := directPath(t)
	sizes := rapid.SampledFrom([]int{8, 64, frameSize - headerLen, frameSize - headerLen + 1, 1400})
	for g, name := range []string{"index when dry", "index when sent", "index always", "zero-copy"} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			r := newRun(t, generation(g), rapid.Bool().Draw(t, "back-pressure"))
			t.Repeat(map[string]func(*rapid.T){
				"put": func(t *rapid.T) {
					o := batch.Options{More: rapid.Bool().Draw(t, "more"), Confirm: rapid.Bool().Draw(t, "confirm")}
					for range rapid.IntRange(1, 40).Draw(t, "count") {
						r.asked[r.Stats().Accepted+1] = o.Confirm
						if r.Put(path, r.next(sizes.Draw(t, "size")), o) == 0 {
							delete(r.asked, r.Stats().Accepted+1)
						}
					}
				},
				"put more": func(t *rapid.T) {
					ps := make([][]byte, rapid.IntRange(1, 40).Draw(t, "count"))
					for i := range ps {
						ps[i] = payload(r.Stats().Accepted+1+uint64(i), 64)
					}
					r.PutBatch(path, ps, true)
				},
				"flush":    func(*rapid.T) { r.Flush() },
				"link":     func(*rapid.T) { r.dev.down = !r.dev.down },
				"withdraw": func(*rapid.T) { r.Withdraw(link, syscall.ENETDOWN) },
			})
			if r.dev.calm = true; rapid.Bool().Draw(t, "drain") {
				for tries := 0; !r.Drained(); tries++ {
					if tries > 2*frames {
						t.Fatal("the queue never drains")
					}
				}
			}
			r.Abort(cq.ErrAborted)
			r.judge(t)
		}))
	}
}

func TestAnOldKernelKeepsItsBatches(t *testing.T) {
	path := directPath(t)
	rapid.Check(t, func(t *rapid.T) {
		r := newRun(t, whenDry, false)
		send := func(n int) {
			for range n {
				r.Put(path, r.next(64), batch.Options{More: true})
			}
			r.Flush()
		}
		send(100)
		r.dev.calm = true
		send(200) // any caution wears off
		before := r.dev.kicks
		if send(320); r.dev.kicks-before != 10 {
			t.Fatalf("320 datagrams on a healthy link took %d kicks, want 10", r.dev.kicks-before)
		}
		r.Abort(cq.ErrAborted)
		r.judge(t)
	})
}

// In zero-copy mode the timer that waits for a completion runs after every flush.
func TestARetryLeavesLaterDatagramsQueued(t *testing.T) {
	path := directPath(t)
	r := newRun(nil, zeroCopy, false)
	r.dev.calm, r.dev.holding = true, true
	r.Put(path, r.next(64), batch.Options{})
	r.Put(path, r.next(64), batch.Options{More: true})
	r.dev.holding = false
	r.Unlock()
	nettest.Until(t, "the first has its outcome", func() bool {
		r.Lock()
		defer r.Unlock()
		return r.Stats().Transmitted > 0
	})
	r.Lock()
	if r.Abort(cq.ErrAborted); len(r.dev.wire) != 1 {
		t.Fatalf("on the wire: %v, want the first alone", r.dev.wire)
	}
}
