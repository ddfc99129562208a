package cat

import (
	"context"
	"errors"
	"testing"
)

// fill sends until the window would wait, and returns how many went.
func fill(w *window, size int) (n int, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	for ; ; n++ {
		if err := w.await(ctx, size); errors.Is(err, context.Canceled) {
			return n, nil
		} else if err != nil {
			return n, err
		}
		w.sent++
	}
}

func TestWindowProbesAStalledPeerAndThenGivesUp(t *testing.T) {
	w := newWindow()
	expect := func(when string, want int, wantErr error) {
		t.Helper()
		if n, err := fill(w, 1400); n != want || !errors.Is(err, wantErr) {
			t.Fatalf("%s: %d went, then %v; want %d and %v", when, n, err, want, wantErr)
		}
	}
	expect("at first", 64, nil)
	w.advance(10, true)
	w.advance(3, false)
	expect("after a loss that was overtaken", 10, nil)
	w.advance(11, false)
	expect("while more may time out", 0, nil)
	w.advance(w.sent, false)
	expect("after all timed out", 1, nil)
	w.advance(w.sent, true)
	expect("after a probe arrived", 64, nil)
	for range maxProbes {
		w.advance(w.sent, false)
		expect("during a stall", 1, nil)
	}
	w.advance(w.sent, false)
	expect("after the last probe", 0, errStalled)
}

func TestWindowBoundsBytesToo(t *testing.T) {
	if n, err := fill(newWindow(), 9000); n != 10 || err != nil {
		t.Errorf("%d jumbo datagrams went, then %v; want 10", n, err)
	}
}
