//go:build linux

package carrier

import (
	"sync/atomic"

	"github.com/xdpfab/xdpfab/xdp"
)

// lookout tells whether a source needs a visit, without a write. It is a cache line of
// its own: the first lines of many sources would compete for one set of the cache.
type lookout struct {
	ring    xdp.Ring[xdp.Desc]
	quietAt atomic.Uint32 // a producer index at which there is nothing to do
	_       [12]byte
}

// pollEach returns a source that had something, and is now lent. It begins with the
// one at first, which wraps.
func (l *sourceList) pollEach(limit int, first uint32, sleeper bool) *source {
	list := l.polled.Load()
	n := len(*list)
	if n == 1 && (*list)[0].take(limit, sleeper) {
		return (*list)[0]
	}
	if n <= 1 {
		return nil
	}
	start := int(first % uint32(n))
	for at := start; ; at++ {
		if at = l.skipQuiet(list, at, start+n); at == start+n {
			return nil
		}
		if s := (*list)[at%n]; s.take(limit, sleeper) {
			return s
		}
	}
}

// skipQuiet returns the first index from at, and up to end, of a source that may have
// something. Indices go round the list twice.
func (l *sourceList) skipQuiet(list *[]*source, at, end int) int {
	l.mapped.RLock()
	if l.polled.Load() == list { // or some may be gone, which take finds out
		for _, o := range l.lookouts[at:end] {
			if o == nil || o.ring.Produced() != o.quietAt.Load() {
				break
			}
			at++
		}
	}
	l.mapped.RUnlock()
	return at
}
