//go:build linux

package attach

import (
	"sync/atomic"
	"time"
)

const (
	// busyRate is the traffic from which the rings gain, in datagrams a second, both ways together.
	busyRate = 10_000
	// busyFor is how long it has to last. A lone burst is over before rings could be had.
	busyFor = 30 * time.Millisecond
	// mostAhead bounds how long a burst makes up for the pause that follows it.
	mostAhead = 100 * time.Millisecond
)

// meter tells a busy socket from a quiet one. Each datagram pays for 1/busyRate of a
// second, and the socket is busy once its traffic has paid for busyFor without a gap.
// A sender and a receiver may lose each other's entries, which only delays that.
type meter struct {
	since, paidUntil atomic.Int64 // each a monotonic.Now
}

func (m *meter) add(datagrams int, now time.Duration) (busy bool) {
	paid := time.Duration(m.paidUntil.Load())
	if paid < now {
		paid = now
		m.since.Store(int64(now))
	}
	m.paidUntil.Store(int64(min(paid+time.Duration(datagrams)*time.Second/busyRate, now+mostAhead)))
	return now-time.Duration(m.since.Load()) >= busyFor
}
