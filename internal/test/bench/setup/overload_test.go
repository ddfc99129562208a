package setup

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// BenchmarkOverload has a reader that is slower than its sender, as it works on each datagram.
// It reports that reader's rate with a sender that keeps within the ring, and what it gets of
// that when the sender does not hold back.
func BenchmarkOverload(b *testing.B) {
	for _, work := range []time.Duration{2 * time.Microsecond, 5 * time.Microsecond} {
		b.Run(work.String(), func(b *testing.B) {
			calm, _ := slowReader(b, work, 1024)
			overloaded, s := slowReader(b, work, 1<<40)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(calm, "calm/s")
			b.ReportMetric(overloaded/calm, "overloaded/calm")
			b.ReportMetric(float64(s.Dropped)/float64(s.Dropped+s.Received), "lost")
			b.ReportMetric(float64(s.KernelReceived)/float64(s.Received), "by-socket")
		})
	}
}

// slowReader returns its rate while the sender stays no more than window ahead.
func slowReader(b *testing.B, work time.Duration, window int64) (perSecond float64, s dgram.Stats) {
	const length = 1500 * time.Millisecond
	p := nettest.Pair(b, testenv.Options{})
	addr, c := nettest.IPv4.Addr(p.A, 9), dgram.Config{Path: dgram.PathXDP}
	reader, writer := dgramtest.Listen(b, p.A.Host, c, addr), dgramtest.Dial(b, p.B.Host, c, addr)
	var read atomic.Int64
	var sending sync.WaitGroup
	start := time.Now()
	sending.Go(func() {
		batch := make([][]byte, 32)
		for i := range batch {
			batch[i] = make([]byte, 64)
		}
		for sent := int64(0); time.Since(start) < length; {
			if sent < read.Load()+window {
				n, _, _ := writer.SendBatch(batch, 0) // a failure shows in the rate
				sent += int64(n)
			}
		}
	})
	nettest.Check(b, reader.SetReadDeadline(start.Add(length)))
	for err := error(nil); err == nil; {
		var n int
		n, err = reader.Recv(func(dgram.Message) {})
		for began := time.Now(); time.Since(began) < time.Duration(n)*work; { //nolint:revive // that is the work
		}
		read.Add(int64(n))
	}
	sending.Wait()
	return float64(read.Load()) / length.Seconds(), reader.Stats()
}
