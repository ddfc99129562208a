package session

import (
	"math/rand/v2"
	"testing"
)

// TestWindow checks the ring of bits against a map that forgets nothing.
func TestWindow(t *testing.T) {
	const size = 64 * windowWords
	rng := rand.New(rand.NewPCG(1, 1))
	w, seen := newWindow(), map[uint64]bool{}
	for step := range 20000 {
		reach := []int64{100, 100, 100, 3000, size, 3 * size}[rng.IntN(6)]
		first := uint64(max(1, int64(w.highest)+rng.Int64N(2*reach)-reach))
		end := first + 1 + rng.Uint64N([]uint64{2, 150}[rng.IntN(2)])
		if first < w.floor() {
			if w.highest-first < size-64 {
				t.Fatalf("%d is too old at %d", first, w.highest)
			}
			continue
		}
		want := false
		for seq := first; seq < end; seq++ {
			want = want || seen[seq]
		}
		if got := w.anySeen(first, end); got != want {
			t.Fatalf("anySeen(%d, %d) = %v", first, end, got)
		}
		if !want {
			w.admit(first, end)
			for seq := first; seq < end; seq++ {
				seen[seq] = true
			}
		}
		if step%4000 == 3999 {
			missed := w.floor() - 1
			for seq := range seen {
				if seq < w.floor() {
					missed--
				}
			}
			if w.missed != missed || w.admitted != uint64(len(seen)) {
				t.Fatalf("missed %d and admitted %d, want %d and %d", w.missed, w.admitted, missed, len(seen))
			}
		}
	}
}

// A stream without gaps keeps the ring small, and a gap makes it grow.
func TestWindowGrowsOnlyForAGap(t *testing.T) {
	const gap, end = 100_000, 100_000 + 64*windowWords - 64
	w := newWindow()
	for seq := uint64(1); seq < end; seq++ {
		if seq != gap {
			w.admit(seq, seq+1)
		} else if len(w.words) > 4 {
			t.Errorf("%d words before the gap", len(w.words))
		}
		for _, old := range []uint64{max(1, w.floor()), seq - seq/8, seq} {
			if old >= w.floor() && w.anySeen(old, old+1) != (old != gap) {
				t.Fatalf("at %d, wrong about %d", seq, old)
			}
		}
	}
	if w.anySeen(gap, gap+1) || w.missed != 0 {
		t.Errorf("the gap is forgotten, with %d missed", w.missed)
	}
	if w.admit(end, end+200); w.missed != 1 {
		t.Errorf("missed %d, want 1", w.missed)
	}
}
