package setup

import (
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// The time from a send to the end of the Wait that reports it. make bench judges the ratio.
func BenchmarkPoller(b *testing.B) {
	rivals(b, "ns", [2]string{"10", "1000"}, [2]func() float64{pollAmong(b, 10), pollAmong(b, 1000)})
}

func pollAmong(b *testing.B, count int) (round func() float64) {
	p := nettest.Pair(b, testenv.Options{})
	sender := nettest.ListenUDP(b, p.A.Host, nettest.IPv4.Addr(p.A, port))
	poller, err := dgram.NewPoller()
	nettest.Check(b, err)
	b.Cleanup(func() { nettest.Check(b, poller.Close()) })
	for i := range count {
		nettest.Check(b, poller.Add(dgramtest.Listen(b, p.B.Host, dgram.Config{}, nettest.IPv4.Addr(p.B, uint16(port+i)))))
	}
	events, buf, turn := make([]dgram.Event, 8), make([]byte, quietSize), 0
	return func() float64 {
		var times []float64
		for range 200 {
			turn++
			start := time.Now()
			_, err := sender.WriteToUDPAddrPort(buf, nettest.IPv4.Addr(p.B, uint16(port+turn%count)))
			nettest.Check(b, err)
			if n, err := poller.Wait(b.Context(), events); n != 1 {
				b.Fatalf("Wait gave %d and %v", n, err)
			}
			times = append(times, float64(time.Since(start)))
			_, err = events[0].Endpoint.Read(buf)
			nettest.Check(b, err)
		}
		return median(times)
	}
}
