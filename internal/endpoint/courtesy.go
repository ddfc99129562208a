package endpoint

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
)

// calmSpins is how many spins go without a look at the run queues, after one that found them empty.
const calmSpins = 64

// courtesy keeps a spin from holding up goroutines that are ready to run, such as
// the handlers that its caller has just started. It does not yield blindly, as that
// wakes an idle thread, which takes longer than a round trip.
type courtesy struct{ calm atomic.Int32 }

func (c *courtesy) yield() {
	if left := c.calm.Load(); left > 0 {
		c.calm.Store(left - 1)
		return
	}
	if runQueues.occupied() {
		runtime.Gosched()
		return
	}
	c.calm.Store(calmSpins)
}

// schedulerGauge asks the runtime without allocating.
type schedulerGauge struct {
	mu     sync.Mutex
	sample [1]metrics.Sample
}

var runQueues = schedulerGauge{sample: [1]metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}}

func (g *schedulerGauge) occupied() bool {
	if !g.mu.TryLock() { // no receiver waits for another
		return false
	}
	defer g.mu.Unlock()
	metrics.Read(g.sample[:])
	return g.sample[0].Value.Uint64() > 0
}
