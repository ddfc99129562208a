package endpoint

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// calmSpins is how many spins go without a look at the run queues, after one that found them empty.
	calmSpins = 64
	// A receiver that waits behind more than mostReady goroutines, or for longer than
	// longestYield, falls behind its traffic. Then crowdedSpins go without a yield.
	mostReady, longestYield = 256, 2 * time.Millisecond
	crowdedSpins            = 1024
)

// courtesy keeps a spin from holding up goroutines that are ready to run, such as
// the handlers that its caller has just started. It does not yield blindly, as that
// wakes an idle thread, which takes longer than a round trip.
type courtesy struct{ calm atomic.Int32 }

func (c *courtesy) yield() {
	if left := c.calm.Load(); left > 0 {
		c.calm.Store(left - 1)
		return
	}
	switch ready := runQueues.length(); {
	case ready == 0:
		c.calm.Store(calmSpins)
	case ready > mostReady:
		c.calm.Store(crowdedSpins)
	default:
		start := now()
		runtime.Gosched()
		if now()-start > longestYield {
			c.calm.Store(crowdedSpins)
		}
	}
}

// schedulerGauge asks the runtime without allocating.
type schedulerGauge struct {
	mu     sync.Mutex
	sample [1]metrics.Sample
}

var runQueues = schedulerGauge{sample: [1]metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}}

func (g *schedulerGauge) length() uint64 {
	if !g.mu.TryLock() { // no receiver waits for another
		return 0
	}
	defer g.mu.Unlock()
	metrics.Read(g.sample[:])
	return g.sample[0].Value.Uint64()
}
