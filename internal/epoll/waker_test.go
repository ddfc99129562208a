//go:build linux

package epoll

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// How punctual it makes a timer is BenchmarkCostMaxDelay's to show.
func TestWakerBecomesReadableAndFreesItsDescriptor(t *testing.T) {
	var w Waker
	for range 2 {
		start := time.Now()
		w.After(300 * time.Microsecond)
		// A deadline works only on a file that is in Go's poller.
		if err := w.file.SetReadDeadline(start.Add(20 * time.Second)); err != nil {
			t.Fatal(err)
		}
		if _, err := w.file.Read(make([]byte, 8)); err != nil || time.Since(start) < 300*time.Microsecond {
			t.Fatalf("%v after %v", err, time.Since(start))
		}
		w.Close()
		if _, err := unix.FcntlInt(uintptr(w.fd), unix.F_GETFD, 0); err == nil {
			t.Fatal("the descriptor is still open")
		}
	}
}
