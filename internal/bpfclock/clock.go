// Package bpfclock reads the clock of the steering program.
package bpfclock

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// clockOffset is what a time namespace, as of a restored container, adds to
// CLOCK_MONOTONIC. The program's clock has none. It is nil until it has been read.
var clockOffset atomic.Pointer[int64]

// Now reads the clock of bpf_ktime_get_ns.
func Now() (uint64, error) {
	if clockOffset.Load() == nil {
		offset, err := readClockOffset()
		if err != nil {
			return 0, fmt.Errorf("read the time namespace's offset: %w", err)
		}
		clockOffset.Store(&offset)
	}
	var now unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return uint64(now.Nano() - *clockOffset.Load()), err
}

func readClockOffset() (int64, error) {
	text, err := os.ReadFile("/proc/self/timens_offsets")
	if errors.Is(err, fs.ErrNotExist) { // built without time namespaces
		return 0, nil
	}
	var seconds, nanoseconds int64
	if err == nil {
		_, err = fmt.Sscanf(string(text), "monotonic %d %d", &seconds, &nanoseconds)
	}
	return seconds*1e9 + nanoseconds, err
}
