//go:build linux

package rxring

import (
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/internal/bpfclock"
	"github.com/xdpfab/xdpfab/internal/monotonic"
)

func now() time.Duration { return monotonic.Now() }

// monotonicOrigin is what the steering program's clock showed when now was 0.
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
	return t.UnixNano() - int64(monotonic.Of(t)+monotonicOrigin())
}
