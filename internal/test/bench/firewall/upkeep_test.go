package firewall

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// listen returns the host of an endpoint that has the rings, and waits in a read.
func listen(b *testing.B, path dgram.Path, script string) *testenv.Host {
	p := nettest.Pair(b, testenv.Options{})
	nettest.Shell(b, p.A.Host, script)
	e := dgramtest.Listen(b, p.A.Host, dgram.Config{Path: path, Interface: p.A.Name}, nettest.IPv4.Addr(p.A, 9000))
	if info := e.Info(); info.Path != dgram.PathXDP {
		b.Fatalf("%+v", info)
	}
	go func() { _, _, _ = e.ReadFrom(nil) }() // until it is closed
	time.Sleep(2500 * time.Millisecond)
	return p.A.Host
}

// secondOfCPU returns the process's CPU time during start and the second after it, in ms.
func secondOfCPU(b *testing.B, start func()) float64 {
	var before, after unix.Timespec
	nettest.Check(b, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &before))
	start()
	time.Sleep(time.Second)
	nettest.Check(b, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &after))
	return float64(after.Nano()-before.Nano()) / 1e6
}

func reportCPU(b *testing.B, start func()) {
	total := 0.0
	for b.Loop() {
		total += secondOfCPU(b, start)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(total/float64(b.N), "CPU-ms/op")
}

// An operation is a second. The target is 5 ms.
func BenchmarkIdle(b *testing.B) {
	for _, path := range []dgram.Path{dgram.PathAuto, dgram.PathXDP} {
		b.Run(path.String(), func(b *testing.B) {
			listen(b, path, *rules)
			reportCPU(b, func() {})
		})
	}
	b.Run("xdp without rules", func(b *testing.B) {
		listen(b, dgram.PathXDP, "true")
		time.Sleep(30 * time.Second) // until it dozes
		reportCPU(b, func() {})
	})
}

// An operation adds a rule. The target is 200 ms with 10,000 rules.
func BenchmarkChange(b *testing.B) {
	for name, c := range map[string]struct {
		count int
		line  string
	}{
		"rules":    {10_000, "add rule inet t in ip saddr 198.19.%d.%d udp dport 53 counter drop"},
		"elements": {100_000, "add element inet t s { 2001:db8::%d:%d:%d }"},
	} {
		b.Run(name, func(b *testing.B) {
			h := listen(b, dgram.PathXDP, fmt.Sprintf(`%s; nft 'add set inet t s { type ipv6_addr; }'
				awk 'BEGIN { for (i = 0; i < %d; i++) printf "%s\n", i %% 250, i / 250 %% 250, i / 62500 }' | nft -f -`, stateful, c.count, c.line))
			reportCPU(b, func() { nettest.Shell(b, h, "nft add rule inet t in tcp dport 22 accept") })
		})
	}
}
