package endpoint

import (
	"runtime"
	"sync/atomic"
	"testing"
)

func TestASpinLetsReadyGoroutinesRunFirst(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var c courtesy
	var handled atomic.Int32
	for range 10 {
		go handled.Add(1)
	}
	c.yield()
	c.yield() // now and then the scheduler resumes the yielder first
	if handled.Load() == 0 {
		t.Error("no handler has run")
	}
}

func TestALookAtTheRunQueuesDoesNotAllocate(t *testing.T) {
	if n := testing.AllocsPerRun(100, func() { runQueues.length() }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
