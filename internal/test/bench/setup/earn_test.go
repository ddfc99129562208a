package setup

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// A wildcard listener among 40 quiet endpoints gets 20,000 datagrams a second. The target
// is that the rings carry them within 200 ms of the first, and that none is lost.
func BenchmarkEarning(b *testing.B) {
	const target = 200 * time.Millisecond
	var times []float64
	for b.Loop() {
		times = append(times, earn(b).Seconds()*1000)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(times), "median-ms")
	b.ReportMetric(slices.Max(times), "worst-ms")
	if worst := slices.Max(times); worst > target.Seconds()*1000 {
		b.Errorf("the slowest took %.0f ms, and the target is %v", worst, target)
	}
}

func earn(b *testing.B) time.Duration {
	p := nettest.Pair(b, testenv.Options{})
	for range 40 {
		defer abort(b, dgramtest.Dial(b, p.B.Host, dgram.Config{}, nettest.IPv4.Addr(p.A, port)))
	}
	e := dgramtest.Listen(b, p.B.Host, dgram.Config{}, netip.AddrPortFrom(netip.IPv6Unspecified(), port))
	start := time.Now()
	s := startStream(b, p.A.Host, nettest.IPv4.Addr(p.B, port), e, 20_000)
	for stats := e.Stats(); stats.Received == stats.KernelReceived && time.Since(start) < nettest.Patience; stats = e.Stats() {
		time.Sleep(time.Millisecond)
	}
	took := time.Since(start)
	time.Sleep(50 * time.Millisecond)
	if loss := s.stop(); loss > 0 {
		b.Errorf("%.3f %% were lost", 100*loss)
	}
	return took
}
