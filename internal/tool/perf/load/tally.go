package load

import "time"

// Counts are what one end has seen of a run.
type Counts struct {
	Sent       uint64
	Received   uint64 // each message once
	Missing    uint64 // skipped by a later message, and not seen since
	Reordered  uint64 // of Received, those that came after a later one
	Duplicates uint64
	// Variation is the sum of Variations differences between one read's transit
	// time and the next one's.
	Variation  time.Duration `json:",omitzero"`
	Variations uint64        `json:",omitzero"`
}

// Add adds another flow's counts.
func (c *Counts) Add(o Counts) {
	c.Sent += o.Sent
	c.Received += o.Received
	c.Missing += o.Missing
	c.Reordered += o.Reordered
	c.Duplicates += o.Duplicates
	c.Variation += o.Variation
	c.Variations += o.Variations
}

// Jitter is the mean variation of the transit time since earlier: RFC 3550's |D|.
// It is 0 if the messages carried no clock.
func (c Counts) Jitter(earlier Counts) time.Duration {
	return (c.Variation - earlier.Variation) / time.Duration(max(1, c.Variations-earlier.Variations))
}

// horizon is how far behind the newest message a latecomer can be told from a
// duplicate. One that is later still stays lost.
const horizon = 1 << 16

// tally tells new messages from late and repeated ones. While they come in
// order it touches no memory but its counters.
type tally struct {
	Counts
	highest       uint64
	left, arrived time.Duration   // of the last read, each by its own host's clock
	gaps          [horizon]uint64 // the missing numbers, each at its remainder
}

func (t *tally) note(seq uint64) {
	if seq != t.highest+1 {
		t.noteOutOfTurn(seq)
		return
	}
	t.highest = seq
	t.Received++
}

// noteTransit takes the clocks of a read's newest message. The offset between
// the two hosts' clocks cancels out.
func (t *tally) noteTransit(left, arrived time.Duration) {
	if t.left != 0 && left != 0 {
		t.Variation += (arrived - t.arrived - (left - t.left)).Abs()
		t.Variations++
	}
	t.left, t.arrived = left, arrived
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
