//go:build linux

// Package beat runs the looks that an idle process has to keep taking, all in one waking.
//
// A Go timer wakes three threads, which costs far more than the looks. A timerfd in
// the runtime's poller wakes one.
package beat

import (
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

var (
	mu       sync.Mutex
	looks    = map[*func()]time.Duration{}
	interval time.Duration // the shortest of those; 0 unless run is running
	timer    int           // -1 if there was no descriptor for it
)

// Add has look called at least that often, until remove, which waits for a call under way.
// Each look holds up the others, so it must not wait.
func Add(often time.Duration, look func()) (remove func()) {
	var calling sync.Mutex
	call := func() {
		calling.Lock()
		defer calling.Unlock()
		look()
	}
	mu.Lock()
	defer mu.Unlock()
	looks[&call] = often
	if interval == 0 {
		timer, _ = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		go run(os.NewFile(uintptr(timer), "timer"), often)
	}
	if interval == 0 || often < interval {
		setInterval(often)
	}
	return func() {
		calling.Lock()
		look = func() {}
		calling.Unlock()
		mu.Lock()
		defer mu.Unlock()
		delete(looks, &call)
	}
}

func setInterval(d time.Duration) {
	if d != interval {
		interval = d
		period := unix.NsecToTimespec(int64(d))
		_ = unix.TimerfdSettime(timer, 0, &unix.ItimerSpec{Interval: period, Value: period}, nil) // which fails only without a timer
	}
}

func run(file *os.File, wait time.Duration) {
	defer file.Close()
	var expirations [8]byte
	var due []*func()
	for wait > 0 {
		if _, err := file.Read(expirations[:]); err != nil {
			time.Sleep(wait)
		}
		due, wait = plan(due[:0])
		for _, look := range due {
			(*look)()
		}
		clear(due)
	}
}

// plan appends the looks, and returns the time until the next beat, or 0 for none.
func plan(due []*func()) (_ []*func(), wait time.Duration) {
	mu.Lock()
	defer mu.Unlock()
	for _, often := range looks {
		if wait == 0 || often < wait {
			wait = often
		}
	}
	setInterval(wait)
	return slices.AppendSeq(due, maps.Keys(looks)), wait
}
