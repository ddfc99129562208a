//go:build linux

package rxring

import (
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/internal/bpfclock"
)

// origin turns the monotonic clock into one word.
var origin = time.Now()

func now() time.Duration { return time.Since(origin) }

// monotonicOrigin is what the steering program's clock showed at origin.
var monotonicOrigin = sync.OnceValue(func() time.Duration {
	best, least := time.Duration(0), time.Duration(1<<62)
	for range 8 { // the reading that was least disturbed
		before := now()
		t, err := bpfclock.Now()
		if spread := now() - before; spread < least && err == nil {
			best, least = time.Duration(t)-before-spread/2, spread
		}
	}
	return best
})

// bootTime is when the steering program's clock showed zero, in Unix nanoseconds.
// It moves when the wall clock is set.
func bootTime() int64 {
	t := time.Now()
	return t.UnixNano() - int64(t.Sub(origin)+monotonicOrigin())
}
