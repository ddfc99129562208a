//go:build linux

package beat

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

func TestTheShortestIntervalHoldsAndTheLastRemoveEndsIt(t *testing.T) {
	for range 2 {
		var slow, fast atomic.Int32
		removeSlow := Add(time.Hour, func() { slow.Add(1) })
		removeFast := Add(time.Millisecond, func() { fast.Add(1) })
		nettest.Until(t, "three beats", func() bool { return slow.Load() >= 3 && fast.Load() >= 3 })
		removeSlow()
		removeFast()
		nettest.Until(t, "the end", func() bool {
			mu.Lock()
			defer mu.Unlock()
			return interval == 0
		})
	}
}
