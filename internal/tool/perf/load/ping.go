package load

import (
	"context"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const (
	// patience is the least wait for a reply before it counts as lost, and
	// twice that is the most.
	patience = 250 * time.Millisecond
	// sleepError is how late a sleep may end. A paced ping spins through it.
	sleepError = 3 * time.Millisecond
	longest    = time.Hour
)

// NewHistogram returns a histogram for round trips in nanoseconds.
func NewHistogram() *hdrhistogram.Histogram { return hdrhistogram.New(1, int64(longest), 3) }

// Ping sends one message at a time and records in h how long each reply took.
//
// With a Rate, a round trip counts from when its message was due and not from
// when it left, so a stall weighs as much as all the messages that it held up.
func (f *Flow) Ping(ctx context.Context, h *hdrhistogram.Histogram) error {
	var (
		c        Counts
		answered bool
		renewed  = -patience // when the deadline was last moved
		out      = newBatch(f.Size, 1)
	)
	match := func(p []byte) {
		if seq, _ := number(p, f.Size); seq == c.Sent {
			answered = true
		}
	}
	start := time.Now()
	for {
		now := time.Since(start)
		f.publish(c, now)
		if now >= f.Duration || ctx.Err() != nil {
			return f.recordUnsent(h, c.Sent, now)
		}
		from := now
		if f.Rate > 0 {
			if from = f.due(c.Sent); from > now {
				nap(min(from, f.Duration) - now - sleepError)
				continue
			}
		}
		if now-renewed >= patience {
			renewed = now
			if err := f.Conn.SetDeadline(start.Add(now + 2*patience)); err != nil {
				return err
			}
		}
		err := f.Conn.Send(out.fill(c.Sent, 1, now))
		c.Sent++
		for answered = false; err == nil && !answered; {
			err = f.Conn.Recv(match)
		}
		if answered {
			err = h.RecordValue(int64(min(time.Since(start)-from, longest)))
			c.Received++
		} else {
			c.Missing++
		}
		if unlessTimeout(err) != nil {
			return err
		}
	}
}

// recordUnsent records the wait so far of the messages that were due and never
// left. Without them a stall at the end would not show.
func (f *Flow) recordUnsent(h *hdrhistogram.Histogram, sent uint64, now time.Duration) error {
	if f.Rate == 0 {
		return nil
	}
	due := f.dueBy(now)
	step := (due-sent)/10000 + 1
	for n := sent; n < due; n += step {
		if err := h.RecordValues(int64(min(max(now-f.due(n), 0), longest)), int64(min(step, due-n))); err != nil {
			return err
		}
	}
	return nil
}
