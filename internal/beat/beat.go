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

// Interval separates two beats.
const Interval = 45 * time.Millisecond

var (
	mu      sync.Mutex
	looks   = map[*func()]bool{}
	running bool
)

// Add has look called at each beat, until remove. A call may still be under way then.
// Each look holds up the others, so it must not wait.
func Add(look func()) (remove func()) {
	mu.Lock()
	defer mu.Unlock()
	looks[&look] = true
	if !running {
		running = true
		go run()
	}
	return func() {
		mu.Lock()
		defer mu.Unlock()
		delete(looks, &look)
	}
}

func run() {
	timer := openTimer()
	defer timer.Close()
	var expirations [8]byte
	var due []*func()
	for {
		if _, err := timer.Read(expirations[:]); err != nil {
			time.Sleep(Interval)
		}
		mu.Lock()
		due = slices.AppendSeq(due[:0], maps.Keys(looks))
		running = len(due) > 0
		mu.Unlock()
		if len(due) == 0 {
			return
		}
		for _, look := range due {
			(*look)()
		}
		clear(due)
	}
}

// openTimer returns nil if it fails, as it does for want of a descriptor.
func openTimer() *os.File {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil
	}
	timer, period := os.NewFile(uintptr(fd), "timer"), unix.NsecToTimespec(int64(Interval))
	if unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Interval: period, Value: period}, nil) != nil {
		_ = timer.Close()
		return nil
	}
	return timer
}
