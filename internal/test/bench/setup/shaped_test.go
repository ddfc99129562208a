package setup

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// Writers wait for a link of 10 Mbit/s. The target is three times a socket's CPU time.
func BenchmarkWaitingSenders(b *testing.B) {
	const target = 3
	for _, writers := range []int{1, 200} {
		b.Run(fmt.Sprint(writers), func(b *testing.B) {
			ratio := besideSocket(b, "CPU-µs", func(k kind) func() float64 {
				return func() float64 { return float64(waitForLink(b, k, writers).Microseconds()) }
			})
			if ratio > target {
				b.Errorf("%.2f times a socket's CPU time, and the target is %v", ratio, target)
			}
		})
	}
}

// waitForLink returns the CPU time of a second, once the send buffer is full.
func waitForLink(b *testing.B, k kind, writers int) time.Duration {
	const rate = 10e6 / 8
	p := nettest.Pair(b, testenv.Options{})
	attrs := netlink.QdiscAttrs{LinkIndex: p.A.Index, Parent: netlink.HANDLE_ROOT}
	nettest.Check(b, p.A.Host.Netlink().QdiscAdd(&netlink.Tbf{QdiscAttrs: attrs, Rate: rate, Buffer: netlink.Xmittime(rate, 3000), Limit: 1000 * 1242}))
	addr := nettest.IPv4.Addr(p.B, port)
	nettest.ListenUDP(b, p.B.Host, addr)
	c := k.dialIn(b, p.A.Host, addr)
	var all sync.WaitGroup
	for range writers {
		all.Go(func() {
			payload := make([]byte, 1200)
			for err := error(nil); err == nil; {
				_, err = c.Write(payload)
			}
		})
	}
	time.Sleep(200 * time.Millisecond)
	before := cpuTime(b)
	time.Sleep(time.Second)
	spent := cpuTime(b) - before
	nettest.Check(b, c.Close())
	all.Wait()
	return spent
}
