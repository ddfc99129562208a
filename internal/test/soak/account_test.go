package soak

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// counts are the counters that can explain why a datagram of a stream is missing.
type counts struct {
	linkDrops  uint64 // by the sender's interface
	failed     uint64 // reported to the sender
	kernelSent uint64
	oldMAC     uint64 // by the receiver's interface
	noAddress  uint64 // by the receiver's IP layer
}

func (s *stream) count(t *testing.T) counts {
	t.Helper()
	tx := s.from.Stats()
	return counts{nettest.TxDropped(t, s.out), tx.Failed, tx.KernelSent, misaddressed(t, s.into), notOurs(t, s.into.Host)}
}

func (c counts) since(old counts) counts {
	return counts{c.linkDrops - old.linkDrops, c.failed - old.failed, c.kernelSent - old.kernelSent, c.oldMAC - old.oldMAC, c.noAddress - old.noAddress}
}

// unreportedDrops is how many datagrams the interface dropped without a word to
// the sender. Each reported failure is taken to be one of the interface's drops,
// and the rings hear of every drop, so only the kernel socket's datagrams qualify.
func (c counts) unreportedDrops() uint64 {
	return min(c.linkDrops-min(c.linkDrops, c.failed), c.kernelSent)
}

// fates sorts the datagrams of a stream.
type fates struct {
	received, failed, unconfirmed uint64
	oldMAC, noAddress, linkDrops  uint64 // missing, and in a kernel counter
	missing                       uint64 // the rest
}

// sort finds each datagram's fate. What the kernel counted during a fault
// explains the datagrams of that fault only.
func (s *stream) sort(t *testing.T) (f fates) {
	t.Helper()
	faults, explained := s.faults, uint64(0)
	for n := uint64(1); n <= s.accepted.Load(); n++ {
		for len(faults) > 0 && n > faults[0].upTo {
			faults, explained = faults[1:], 0
		}
		if s.received.has(n) {
			f.received++
		}
		switch inFault := len(faults) > 0 && n > faults[0].after; {
		case s.failed.has(n):
			f.failed++
			if s.received.has(n) {
				t.Fatalf("datagram %d was reported as failed, and arrived", n)
			}
		case s.unconfirmed.has(n):
			f.unconfirmed++
		case s.received.has(n):
		case inFault && explained < faults[0].oldMAC:
			f.oldMAC++
			explained++
		case inFault && explained < faults[0].oldMAC+faults[0].noAddress:
			f.noAddress++
			explained++
		case inFault && explained < faults[0].oldMAC+faults[0].noAddress+faults[0].unreportedDrops():
			f.linkDrops++
			explained++
		default:
			if f.missing++; f.missing == 1 && inFault {
				t.Logf("the first datagram in no kernel counter is %d, in fault %d: %+v", n, len(s.faults)-len(faults), faults[0])
			}
		}
	}
	return f
}

// account fails unless every datagram of a stream that has ended has a known fate.
func (s *stream) account(t *testing.T) {
	t.Helper()
	f, tx, rx := s.sort(t), s.from.Stats(), s.to.Stats()
	t.Logf("to %v: accepted %d = received %d + reported failed %d + dropped by the receiver %d + sent to an old MAC %d + early for its address %d + dropped by the sender's interface %d (the sender's kernel carried %d); unconfirmed %d, refused %d",
		s.to.LocalAddr(), tx.Accepted, f.received, f.failed, rx.Dropped, f.oldMAC, f.noAddress, f.linkDrops, tx.KernelSent, f.unconfirmed, s.refused)

	if tx.Accepted != s.accepted.Load() || tx.Failed != f.failed || tx.Unconfirmed != f.unconfirmed ||
		tx.Accepted != tx.Transmitted+tx.Failed+tx.Unconfirmed || rx.Received != f.received || rx.Invalid != 0 {
		t.Errorf("the counters disagree with that: sender %+v, receiver %+v", tx, rx)
	}
	if f.missing > rx.Dropped {
		t.Errorf("%d datagrams vanished, and no counter has them", f.missing-rx.Dropped)
	}
	s.checkOrder(t)
	if f.failed+s.refused == 0 {
		t.Error("no send met a fault")
	}
}

// checkOrder excuses only what a socket suffers too: as the kernel sends what has waited for
// a next hop, it lets new datagrams pass.
func (s *stream) checkOrder(t *testing.T) {
	t.Helper()
	excused, inMoves := make([]uint64, len(s.faults)), map[int]int{}
	for _, n := range s.late {
		i := slices.IndexFunc(s.faults, func(f span) bool { return f.after < n && n <= f.upTo })
		switch {
		case i < 0:
			t.Fatalf("datagram %d was overtaken outside any fault", n)
		case s.faults[i].resolves && excused[i] < s.faults[i].kernelSent:
			excused[i]++
		default:
			inMoves[i]++
		}
	}
	t.Logf("%d were overtaken", len(s.late))
	if len(inMoves) > 0 {
		t.Errorf("of those, these were not waiting for their next hop, by fault: %v", inMoves)
	}
}

// usage is what the process holds.
type usage struct {
	heapKiB, residentKiB, descriptors, goroutines int
}

func measure(t *testing.T) usage {
	t.Helper()
	heap := uint64(math.MaxUint64)
	for range 3 { // at one moment, a backlog may be on its way through the heap
		debug.FreeOSMemory()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		heap = min(heap, m.HeapAlloc)
	}
	statm, err := os.ReadFile("/proc/self/statm")
	nettest.Check(t, err)
	var size, resident int
	_, err = fmt.Sscan(string(statm), &size, &resident)
	nettest.Check(t, err)
	fds, err := os.ReadDir("/proc/self/fd")
	nettest.Check(t, err)
	return usage{int(heap >> 10), resident * os.Getpagesize() >> 10, len(fds), runtime.NumGoroutine()}
}

// flat allows for what is in use at the moment of measuring.
func flat(t *testing.T, early, late usage) {
	t.Helper()
	t.Logf("after the first round of faults %+v, at the end %+v", early, late)
	// The race detector's own memory swings by 80 MiB, so make test also runs this without it.
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		late.residentKiB = early.residentKiB
	}
	if late.heapKiB > early.heapKiB+512 || late.residentKiB > early.residentKiB+16<<10 ||
		late.descriptors > early.descriptors+4 || late.goroutines > early.goroutines+4 {
		t.Error("the process has grown")
	}
}
