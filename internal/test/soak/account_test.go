package soak

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// account finds the fate of every datagram of a stream that has ended.
func (s *stream) account(t *testing.T) {
	t.Helper()
	var received, failed, unconfirmed, missing, missingInCalm uint64
	faults := s.faults
	for n := uint64(1); n <= s.accepted.Load(); n++ {
		for len(faults) > 0 && n > faults[0].upTo {
			faults = faults[1:]
		}
		if s.received.has(n) {
			received++
		}
		switch {
		case s.failed.has(n):
			failed++
			if s.received.has(n) {
				t.Fatalf("datagram %d was reported as failed, and arrived", n)
			}
		case s.unconfirmed.has(n):
			unconfirmed++
		case !s.received.has(n):
			missing++
			if len(faults) == 0 || n <= faults[0].after {
				missingInCalm++
			}
		}
	}
	tx, rx, oldMAC := s.from.Stats(), s.to.Stats(), misaddressed(t, s.into)
	uncounted := missing - min(missing, rx.Dropped+oldMAC)
	t.Logf("to %v: accepted %d = received %d + reported failed %d + dropped by the receiver %d + sent to an old MAC %d + in no counter %d (the sender's kernel carried %d); unconfirmed %d, refused %d",
		s.to.LocalAddr(), tx.Accepted, received, failed, rx.Dropped, oldMAC, uncounted, tx.KernelSent, unconfirmed, s.refused)

	if tx.Accepted != s.accepted.Load() || tx.Failed != failed || tx.Unconfirmed != unconfirmed ||
		tx.Accepted != tx.Transmitted+tx.Failed+tx.Unconfirmed || rx.Received != received || rx.Invalid != 0 {
		t.Errorf("the counters disagree with that: sender %+v, receiver %+v", tx, rx)
	}
	if missingInCalm > rx.Dropped {
		t.Errorf("%d datagrams vanished while there was no fault", missingInCalm-rx.Dropped)
	}
	if uncounted > tx.KernelSent {
		t.Errorf("%d datagrams vanished from the fast path uncounted", uncounted-tx.KernelSent)
	}
	if failed+s.refused == 0 {
		t.Error("no send met a fault")
	}
}

// usage is what the process holds.
type usage struct {
	heapKiB, residentKiB, descriptors, goroutines int
}

func measure(t *testing.T) usage {
	t.Helper()
	debug.FreeOSMemory()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	statm, err := os.ReadFile("/proc/self/statm")
	nettest.Check(t, err)
	var size, resident int
	_, err = fmt.Sscan(string(statm), &size, &resident)
	nettest.Check(t, err)
	fds, err := os.ReadDir("/proc/self/fd")
	nettest.Check(t, err)
	return usage{int(m.HeapAlloc >> 10), resident * os.Getpagesize() >> 10, len(fds), runtime.NumGoroutine()}
}

// flat allows for what is in use at the moment of measuring.
func flat(t *testing.T, early, late usage) {
	t.Helper()
	t.Logf("after the first eight faults %+v, at the end %+v", early, late)
	if late.heapKiB > early.heapKiB+512 || late.residentKiB > early.residentKiB+16<<10 ||
		late.descriptors > early.descriptors+4 || late.goroutines > early.goroutines+4 {
		t.Error("the process has grown")
	}
}
