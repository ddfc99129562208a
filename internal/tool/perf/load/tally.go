package load

// Counts are what one end has seen of a run.
type Counts struct {
	Sent       uint64
	Received   uint64 // each message once
	Missing    uint64 // skipped by a later message, and not seen since
	Reordered  uint64 // of Received, those that came after a later one
	Duplicates uint64
}

// Add adds another flow's counts.
func (c *Counts) Add(o Counts) {
	c.Sent += o.Sent
	c.Received += o.Received
	c.Missing += o.Missing
	c.Reordered += o.Reordered
	c.Duplicates += o.Duplicates
}

// horizon is how far behind the newest message a latecomer can be told from a
// duplicate. One that is later still stays lost.
const horizon = 1 << 16

// tally tells new messages from late and repeated ones. While they come in
// order it touches no memory but its counters.
type tally struct {
	Counts
	highest uint64
	gaps    [horizon]uint64 // the missing numbers, each at its remainder
}

func (t *tally) note(seq uint64) {
	if seq != t.highest+1 {
		t.noteOutOfTurn(seq)
		return
	}
	t.highest = seq
	t.Received++
}

func (t *tally) noteOutOfTurn(seq uint64) {
	switch {
	case seq > t.highest:
		gap := seq - t.highest - 1
		for s := seq - min(gap, horizon); s < seq; s++ {
			t.gaps[s%horizon] = s
		}
		t.highest = seq
		t.Missing += gap
		t.Received++
	case t.gaps[seq%horizon] == seq:
		t.gaps[seq%horizon] = 0
		t.Missing--
		t.Received++
		t.Reordered++
	case t.highest-seq < horizon:
		t.Duplicates++
	}
}
