// Package deadline is a read or write deadline that is cheap to set before
// every call, and cheaper to check for every datagram.
package deadline

import (
	"sync"
	"sync/atomic"
	"time"
)

// Deadline is safe for concurrent use. The zero value is no deadline.
type Deadline struct {
	// OnPass, if set before the first use, runs in a goroutine of its own when the
	// deadline passes. It does not run for one that Set finds passed already.
	OnPass func()

	passed atomic.Bool

	mu      sync.Mutex
	at      time.Time // zero: none
	timer   *time.Timer
	timerAt time.Time // zero while the timer is stopped
}

// Set replaces the deadline. The zero time means none.
func (d *Deadline) Set(t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if t.IsZero() {
		d.at = t
		d.passed.Store(false)
		return
	}
	// Adding to now gives a monotonic time, which a step of the wall clock leaves alone.
	now := time.Now()
	d.at = now.Add(min(t.Sub(now), 1<<62))
	d.arm(now)
}

// Passed reports whether the deadline has passed. It reads no clock, so like a
// socket's deadline it is as late as Go's timers.
func (d *Deadline) Passed() bool { return d.passed.Load() }

// Stop frees the timer, for an owner that is closing. Passed keeps its answer.
func (d *Deadline) Stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.at, d.timerAt = (time.Time{}), (time.Time{}); d.timer != nil {
		d.timer.Stop()
	}
}

// arm leaves alone a timer that comes too soon: expire sets it again, which is
// cheaper than moving it for every call.
func (d *Deadline) arm(now time.Time) {
	left := d.at.Sub(now)
	d.passed.Store(left <= 0)
	if left <= 0 || !d.timerAt.IsZero() && !d.at.Before(d.timerAt) {
		return
	}
	if d.timerAt = d.at; d.timer == nil {
		d.timer = time.AfterFunc(left, d.expire)
	} else {
		d.timer.Reset(left)
	}
}

func (d *Deadline) expire() {
	d.mu.Lock()
	d.timerAt = time.Time{}
	before := d.Passed()
	if !d.at.IsZero() {
		d.arm(time.Now())
	}
	passedNow := !before && d.Passed()
	d.mu.Unlock()
	if passedNow && d.OnPass != nil {
		d.OnPass()
	}
}
