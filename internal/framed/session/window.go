package session

import (
	"math/bits"
	"slices"
)

// windowWords covers 262,144 seqs: 26 ms of reordering at ten million messages
// a second.
const windowWords = 4096

// window remembers which of the latest seqs have been admitted.
type window struct {
	// words is a ring in which seq has bit seq%64 of word seq/64. It grows, up to
	// windowWords, only to keep a gap: all between floor and the ring was admitted.
	words    []uint64
	highest  uint64
	admitted uint64
	missed   uint64 // the seqs that fell below floor without being admitted
}

const allSeen = ^uint64(0)

// newWindow takes seq 0, which does not exist, for admitted.
func newWindow() window { return window{words: []uint64{1, allSeen, allSeen, allSeen}} }

func (w *window) word(i uint64) *uint64 { return &w.words[i&uint64(len(w.words)-1)] }

// floor is the lowest seq that the window still knows about.
func (w *window) floor() uint64 {
	return (max(w.highest/64+1, windowWords) - windowWords) * 64
}

// span returns the bits of the seqs from seq up to end that share seq's word.
func span(seq, end uint64) (mask, next uint64) {
	next = min(end, (seq|63)+1)
	return ^uint64(0) >> (64 - (next - seq)) << (seq % 64), next
}

// anySeen reports whether one of the seqs from first up to end has been
// admitted. first must not be below floor.
func (w *window) anySeen(first, end uint64) bool {
	for seq, end := first, min(end, w.highest+1); seq < end; {
		mask, next := span(seq, end)
		if w.highest/64-seq/64 >= uint64(len(w.words)) || *w.word(seq / 64)&mask != 0 {
			return true
		}
		seq = next
	}
	return false
}

// admit records fewer seqs than the window holds, none of them seen or below floor.
func (w *window) admit(first, end uint64) {
	w.advance(end - 1)
	for seq := first; seq < end; {
		mask, next := span(seq, end)
		*w.word(seq / 64) |= mask
		seq = next
	}
	w.admitted += end - first
}

// advance notes that the peer has sent seq.
func (w *window) advance(seq uint64) {
	if seq <= w.highest {
		return
	}
	top := w.highest / 64
	steps := min(seq/64-top, windowWords)
	for next := top + 1; next <= top+steps; next++ {
		if *w.word(next) != allSeen && len(w.words) < windowWords {
			w.grow(next - 1)
		}
		word := w.word(next)
		w.missed += uint64(bits.OnesCount64(^*word))
		*word = 0
	}
	w.missed += 64 * (seq/64 - top - steps)
	w.highest = seq
}

// grow doubles the ring, whose newest word is top.
func (w *window) grow(top uint64) {
	old := *w
	w.words = slices.Repeat([]uint64{allSeen}, 2*len(old.words))
	for i := range uint64(len(old.words)) {
		*w.word(top - i) = *old.word(top - i)
	}
}
