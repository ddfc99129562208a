//go:build linux

package epoll

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Waker makes a short Go timer punctual. An idle process waits in Go's poller, whose
// timeout counts whole milliseconds. A timerfd in that poller ends the wait on time,
// and the scheduler then runs the timers that are due: nobody has to read it.
//
// The zero value is ready. It has one user at a time.
type Waker struct {
	fd   int
	file *os.File
}

// After follows the setting of a timer for d. Without a descriptor to spare it does
// nothing, and the timer is merely late.
func (w *Waker) After(d time.Duration) {
	if w.file == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return
		}
		w.fd, w.file = fd, os.NewFile(uintptr(fd), "timerfd")
	}
	_ = unix.TimerfdSettime(w.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil)
}

// Close frees the descriptor. A later After takes a new one.
func (w *Waker) Close() {
	if w.file != nil {
		_ = w.file.Close()
		w.file = nil
	}
}
