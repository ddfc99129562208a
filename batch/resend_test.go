package batch_test

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

func (r *run) drain(t *testing.T) {
	t.Helper()
	nettest.Until(t, "the queue to drain", r.Drained)
}

// The device checks the order, and that no frame is written while it has it.
func TestRefusedFramesLeaveInOrder(t *testing.T) {
	path := directPath(t)
	rapid.Check(t, func(rt *rapid.T) {
		r := newRun(rt, rapid.SampledFrom([]generation{whenSent, always}).Draw(rt, "kernel"), true)
		r.dev.calm = true
		refusedLast := false
		r.dev.refuses = func([]byte) bool { // never twice in a row, so that no clock matters
			refusedLast = !refusedLast && rapid.Bool().Draw(rt, "full")
			return refusedLast
		}
		for r.Stats().Accepted < 3*frames {
			r.Put(path, r.next(rapid.SampledFrom([]int{8, 1400}).Draw(rt, "size")), batch.Options{More: true})
		}
		for tries := 0; !r.Drained(); tries++ {
			if tries > 2*frames {
				rt.Fatal("the queue never drains")
			}
		}
		r.Abort(cq.ErrAborted)
		if r.judge(rt); len(r.dev.wire) != 3*frames {
			rt.Fatalf("%d left; %+v", len(r.dev.wire), r.Stats())
		}
	})
}

func TestFramesThatNeverPassFailAndWaitOnce(t *testing.T) {
	path := directPath(t)
	r := newRun(nil, always, true)
	tries := 0
	r.dev.calm, r.dev.refuses = true, func(frame []byte) bool {
		if len(frame) > 200 {
			tries++
		}
		return len(frame) > 200
	}
	send := func(sizes ...int) {
		for _, size := range sizes {
			r.Put(path, r.next(size), batch.Options{More: true})
		}
		r.drain(t)
	}
	send(64, 200, 64)
	if tries < 2 {
		t.Errorf("the first long frame was tried %d times", tries)
	}
	tries = 0
	if send(200, 64, 210); tries != 2 {
		t.Errorf("two more long frames took %d tries", tries)
	}
	for seq, fails := range []bool{1: false, 2: true, 3: false, 4: true, 5: false, 6: true} {
		if err := r.outcomes[uint64(seq)]; errors.Is(err, syscall.EBUSY) != fails || seq > 0 && fails == (r.dev.wire[uint64(seq)] == 1) {
			t.Errorf("datagram %d: %v; on the wire: %v", seq, err, r.dev.wire)
		}
	}

	// Once such a frame has passed, a refusal means a full queue again.
	full := false
	r.dev.refuses = func([]byte) bool { defer func() { full = false }(); return full }
	send(200)
	full = true
	if send(200); r.dev.wire[8] != 1 {
		t.Errorf("datagram 8: %v", r.outcomes[8])
	}
	r.Abort(cq.ErrAborted)
}

func TestAQueueThatStaysFullFailsTheFrame(t *testing.T) {
	path := directPath(t)
	r := newRun(nil, always, true)
	r.dev.calm = true
	r.Put(path, r.next(64), batch.Options{})
	r.dev.held, r.dev.refuses = nil, func([]byte) bool { return true } // the first never completes
	start := time.Now()
	r.Put(path, r.next(64), batch.Options{})
	nettest.Until(t, "the outcome", func() bool { r.Flush(); return !r.Pending() })
	if waited := time.Since(start); !errors.Is(r.outcomes[2], syscall.EBUSY) || waited < 250*time.Millisecond {
		t.Errorf("%v after %v", r.outcomes[2], waited)
	}
	r.Abort(cq.ErrAborted)
}
