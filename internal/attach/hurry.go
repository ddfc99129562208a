//go:build linux

package attach

import (
	"runtime"
	"sync/atomic"
	"time"
)

// hurryFor is the time within which an endpoint is to earn the rings.
const hurryFor = 200 * time.Millisecond

// hurry lets the supervisor of a process with one core set up the rings beside a loop
// that never waits. Each of its steps would otherwise wait 10 ms or more for a preemption.
type hurry struct{ on atomic.Bool }

func (h *hurry) begin() {
	if runtime.GOMAXPROCS(0) == 1 {
		h.on.Store(true)
		time.AfterFunc(hurryFor, func() { h.on.Store(false) })
	}
}

func (h *hurry) yield() {
	if h.on.Load() {
		runtime.Gosched()
	}
}
