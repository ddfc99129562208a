package host

import (
	"net/netip"
	"sync"
	"sync/atomic"
)

// Watch tells cheaply whether an answer still holds.
type Watch struct {
	counter *atomic.Uint64
	seen    uint64
}

// NewWatch holds until counter changes.
func NewWatch(counter *atomic.Uint64) Watch { return Watch{counter, counter.Load()} }

// Holds reports that nothing has changed.
func (w Watch) Holds() bool { return w.counter.Load() == w.seen }

// remembered is about as many changes as can be compared in the time that it takes
// to ask the kernel again.
const remembered = 256

// changeLog says where each of the last epochs differs from the one before.
type changeLog struct {
	sync.Mutex // held to raise Host.Epoch
	where      [remembered]netip.Prefix
}

// everywhere stands for a change that may apply to any destination.
var everywhere netip.Prefix

// Invalidate makes every cached route stale, for a change that no event tells of.
func (h *Host) Invalidate() { h.invalidate(everywhere) }

func (h *Host) invalidate(where netip.Prefix) {
	h.changes.Lock()
	h.changes.where[h.Epoch.Add(1)%remembered] = where
	h.changes.Unlock()
	h.Invalidated.Notify()
}

// Extend makes a watch of Epoch hold again, if no change since applies to these
// destinations. It reports whether the watch holds.
func (h *Host) Extend(w *Watch, destinations netip.Prefix) bool {
	if w.counter != &h.Epoch {
		return false
	}
	h.changes.Lock()
	defer h.changes.Unlock()
	now := h.Epoch.Load()
	if now-w.seen > remembered {
		return false
	}
	for epoch := now; epoch > w.seen; epoch-- {
		if where := h.changes.where[epoch%remembered]; where == everywhere || where.Overlaps(destinations) {
			return false
		}
	}
	w.seen = now
	return true
}
