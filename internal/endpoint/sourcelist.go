package endpoint

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/xdpfab/xdpfab/internal/valve"
	"github.com/xdpfab/xdpfab/xdp"
)

// sourceList holds a receiver's sources other than the socket.
type sourceList struct {
	polled    atomic.Pointer[[]*Source] // replaced under mu, never changed in place
	kept      atomic.Int64              // bytes of leftovers
	forfeited atomic.Uint64
	copying   sync.Mutex // held while a feed is read for its leftovers

	// mu is read-locked during a look at the listed rings, and so keeps their memory.
	mu       sync.RWMutex
	lookouts []*Lookout // of polled, twice over
	past     uint64     // what the sources that have left the list had lent
}

// Lookout tells whether a ring needs a visit, without a write. It is a cache line of
// its own: the first lines of many sources would compete for one set of the cache.
type Lookout struct {
	Ring    xdp.Ring[xdp.Desc]
	Valve   *valve.Valve
	QuietAt atomic.Uint32 // a producer index at which there is nothing to do; the Feed writes it
	_       [4]byte
}

// AddRing makes the receiver read one more RX ring. Its Sleeper has to watch that.
func (r *receiver) AddRing(feed Feed, lookout *Lookout) *Source {
	s := &Source{in: r, feed: feed, lookout: lookout}
	r.replace(nil, s)
	r.order.unsettled.Store(true) // its valve is closed
	return s
}

// replace takes old out of the list and puts next in. Either may be nil.
func (l *sourceList) replace(old, next *Source) {
	if next == nil && !l.lists(old) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	list := slices.Clone(*l.polled.Load())
	if i := slices.Index(list, old); i >= 0 {
		list = slices.Delete(list, i, i+1)
		l.past += old.Received()
	}
	if next != nil {
		list = append(list, next)
	}
	l.polled.Store(&list)
	l.lookouts = make([]*Lookout, 2*len(list))
	for i := range l.lookouts {
		l.lookouts[i] = list[i%len(list)].lookout
	}
}

func (l *sourceList) lists(s *Source) bool { return slices.Contains(*l.polled.Load(), s) }

// Received counts the datagrams that were lent, and those of them that the kernel carried.
func (r *receiver) Received() (all, kernel uint64) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	kernel = r.companion.Received()
	all = r.past + kernel
	for _, s := range *r.polled.Load() {
		all += s.Received()
	}
	return all, kernel
}

// Unread counts the datagrams that were taken in, and never reached the application.
func (l *sourceList) Unread() uint64 { return l.forfeited.Load() }

// pollEach returns a source that had something, and is now lent. It begins with the
// one at first, which wraps.
func (l *sourceList) pollEach(want request, first uint32, sleeper bool) *Source {
	list := l.polled.Load()
	n := len(*list)
	if n == 1 && (*list)[0].take(want, sleeper) {
		return (*list)[0]
	}
	if n <= 1 {
		return nil
	}
	start := int(first % uint32(n))
	for at := start; ; at++ {
		at = l.skipQuiet(list, at, start+n)
		if at == start+n {
			return nil
		}
		if s := (*list)[at%n]; s.take(want, sleeper) {
			return s
		}
	}
}

// skipQuiet returns the first index from at, and up to end, of a source that may have
// something. Indices go round the list twice.
func (l *sourceList) skipQuiet(list *[]*Source, at, end int) int {
	l.mu.RLock()
	if l.polled.Load() == list { // or some may be gone
		for _, o := range l.lookouts[at:end] {
			if o == nil || o.Ring.Produced() != o.QuietAt.Load() {
				break
			}
			at++
		}
	}
	l.mu.RUnlock()
	return at
}
