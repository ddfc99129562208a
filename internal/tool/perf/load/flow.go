package load

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

// Flow is one end of a stream of messages. One of its loops runs, once;
// Progress may be called meanwhile.
type Flow struct {
	Conn     transport.Conn
	Size     transport.Size
	Batch    int
	Duration time.Duration
	Rate     float64 // messages a second; 0 is unpaced

	// Seen, if set, is memory that both ends share. The receiver writes the
	// highest number that it has seen there, and the sender keeps within
	// Window of it.
	Seen   *atomic.Uint64
	Window int

	mu     sync.Mutex
	counts Counts
	span   time.Duration
}

// Progress returns the counts so far, and the time from the first message to
// the last.
func (f *Flow) Progress() (Counts, time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.counts, f.span
}

func (f *Flow) publish(c Counts, span time.Duration) {
	f.mu.Lock()
	f.counts, f.span = c, span
	f.mu.Unlock()
}

// due is when the message after the first n is to leave.
func (f *Flow) due(n uint64) time.Duration {
	return time.Duration(float64(n) / f.Rate * float64(time.Second))
}

// dueBy is how many messages are to have left at now, within the duration.
func (f *Flow) dueBy(now time.Duration) uint64 {
	return uint64(min(now, f.Duration-1).Seconds()*f.Rate) + 1
}

// nap sleeps for d, or for as much of it as still lets a loop end promptly.
func nap(d time.Duration) { time.Sleep(min(d, 20*time.Millisecond)) }

// stall is how long a sender waits on a full window before it takes what is in
// flight for lost.
const stall = 500 * time.Millisecond

// Send sends numbered messages for the duration, or until ctx ends.
func (f *Flow) Send(ctx context.Context) error {
	out := newBatch(f.Size, f.Batch)
	var (
		sent, allowed uint64
		moved         time.Duration // when the last batch left
	)
	for start := time.Now(); ; {
		now := time.Since(start)
		f.publish(Counts{Sent: sent}, now)
		if now >= f.Duration || ctx.Err() != nil {
			return nil
		}
		n := uint64(f.Batch)
		if f.Rate > 0 {
			if n = min(n, f.dueBy(now)-sent); n == 0 {
				nap(min(f.due(sent), f.Duration) - now)
				continue
			}
		}
		if f.Seen != nil && sent+n > allowed {
			allowed = max(allowed, f.Seen.Load()+uint64(f.Window))
			if sent+n > allowed && now-moved < stall {
				runtime.Gosched()
				continue
			}
			if sent+n > allowed {
				allowed = sent + uint64(f.Window)
			}
		}
		if err := f.Conn.Send(out.fill(sent, int(n), now)); err != nil {
			return err
		}
		sent, moved = sent+n, now
	}
}

// Receive counts messages until the connection's deadline.
func (f *Flow) Receive() error {
	t, size, greeted := new(tally), f.Size, false
	var left time.Duration // when the newest message did, by the sender's clock
	note := func(p []byte) {
		switch seq, ok := number(p, size); {
		case seq != 0:
			t.note(seq)
			left = clock(p, size)
		case ok:
			greeted = true
		}
	}
	var first time.Time
	for {
		if err := f.Conn.Recv(note); err != nil {
			return unlessTimeout(err)
		}
		if greeted { // again, so the answer may have been lost
			greeted = false
			if err := f.Conn.Send(greeting(size)); err != nil {
				return err
			}
		}
		if t.Received == 0 {
			continue
		}
		if first.IsZero() {
			first = time.Now()
		}
		if f.Seen != nil {
			f.Seen.Store(t.highest)
		}
		now := time.Since(first)
		t.noteTransit(left, now)
		f.publish(t.Counts, now)
	}
}

// Echo sends every message back, until the connection's deadline.
func (f *Flow) Echo() error {
	for {
		if err := f.Conn.Echo(); err != nil {
			return unlessTimeout(err)
		}
	}
}

func unlessTimeout(err error) error {
	if timedOut(err) {
		return nil
	}
	return err
}
