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
	Size     int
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
	buf := make([]byte, f.Size*f.Batch)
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
		batch := buf[:int(n)*f.Size]
		sent = stampAll(batch, f.Size, sent)
		if err := f.Conn.Send(batch); err != nil {
			return err
		}
		moved = now
	}
}

// Receive counts messages until the connection's deadline.
func (f *Flow) Receive() error {
	t, size, greeted := new(tally), f.Size, false
	note := func(p []byte) {
		switch seq, ok := number(p, size); {
		case seq != 0:
			t.note(seq)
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
			if err := f.Conn.Send(make([]byte, size)); err != nil {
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
		f.publish(t.Counts, time.Since(first))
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
