package notify

import "sync/atomic"

// Watch tells cheaply whether an answer still holds.
type Watch struct {
	Counter *atomic.Uint64
	Seen    uint64
}

// NewWatch holds until counter changes.
func NewWatch(counter *atomic.Uint64) Watch { return Watch{counter, counter.Load()} }

// Holds reports that nothing has changed.
func (w Watch) Holds() bool { return w.Counter.Load() == w.Seen }
