package host

import (
	"net/netip"
	"sync"

	"github.com/xdpfab/xdpfab/internal/notify"
)

// remembered is about as many changes as can be compared in the time that it takes
// to ask the kernel again.
const remembered = 256

// prefixLog has the destinations that each of the last changes applies to, at its
// number modulo the length.
type prefixLog [remembered]netip.Prefix

// changeLog says where each of the last epochs differs from the one before.
type changeLog struct {
	sync.Mutex // held to raise Host.Epoch
	where      prefixLog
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

// ReroutedSince returns the destinations whose routes have changed since a Version. It
// reports false if any destination may be routed differently.
func (h *Host) ReroutedSince(version uint64) (destinations []netip.Prefix, known bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.Version.Load()
	if now-version > remembered {
		return nil, false
	}
	for ; now > version; now-- {
		where := h.announced[now%remembered]
		if where == everywhere {
			return nil, false
		}
		destinations = append(destinations, where)
	}
	return destinations, true
}

// Extend makes a watch of Epoch hold again, if no change since applies to these
// destinations. It reports whether the watch holds.
func (h *Host) Extend(w *notify.Watch, destinations netip.Prefix) bool {
	if w.Counter != &h.Epoch {
		return false
	}
	h.changes.Lock()
	defer h.changes.Unlock()
	now := h.Epoch.Load()
	if now-w.Seen > remembered {
		return false
	}
	for epoch := now; epoch > w.Seen; epoch-- {
		if where := h.changes.where[epoch%remembered]; where == everywhere || where.Overlaps(destinations) {
			return false
		}
	}
	w.Seen = now
	return true
}
