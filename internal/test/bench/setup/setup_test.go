package setup

import (
	"fmt"
	"net/netip"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const port = 9000

// dial opens an endpoint on the fast path from A to B.
func dial(b *testing.B, p *testenv.Pair, c dgram.Config) *dgram.Endpoint {
	b.Helper()
	c.Path = dgram.PathXDP
	c.Interface = p.A.Name
	return nettest.In(b, p.A.Host, func() (*dgram.Endpoint, error) {
		return c.Dial(b.Context(), "udp", nettest.IPv4.Addr(p.B, port).String())
	})
}

// abort ends the endpoints all at once, as each may wait for the kernel.
func abort(b *testing.B, es ...*dgram.Endpoint) {
	var wg sync.WaitGroup
	for _, e := range es {
		wg.Go(func() {
			if err := e.Abort(); err != nil {
				b.Error(err)
			}
		})
	}
	wg.Wait()
}

// The open endpoint keeps the program attached. Give this many iterations: the
// first few find unused places, and later ones need those of closed endpoints.
func BenchmarkDialAndClose(b *testing.B) {
	p := nettest.Pair(b, testenv.Options{})
	defer abort(b, dial(b, p, dgram.Config{}))
	for b.Loop() {
		nettest.Check(b, dial(b, p, dgram.Config{}).Close())
	}
}

// An operation opens all 300. The locked memory is part of the resident memory,
// so the latter is the whole cost but for the kernel's own structures.
func BenchmarkOpen300(b *testing.B) {
	const endpoints = 300
	var resident, locked float64
	for b.Loop() {
		b.StopTimer()
		p := nettest.Pair(b, testenv.Options{Queues: 2})
		residentBefore, lockedBefore := memory(b)
		es := make([]*dgram.Endpoint, endpoints)
		b.StartTimer()
		for i := range es {
			es[i] = dial(b, p, dgram.Config{Endpoints: endpoints})
		}
		b.StopTimer()
		residentAfter, lockedAfter := memory(b)
		resident, locked = max(resident, residentAfter-residentBefore), max(locked, lockedAfter-lockedBefore)
		abort(b, es...)
		b.StartTimer()
	}
	b.ReportMetric(resident, "resident-MiB")
	b.ReportMetric(locked, "locked-MiB")
}

// memory returns the process's resident memory, and the part of it that AF_XDP
// keeps locked, in MiB. The kernel charges the locked pages to the user and not
// to the process, so it goes by the mappings: the rings are those of sockets,
// and only UMEMs are kept from a child ("dc").
func memory(b *testing.B) (resident, locked float64) {
	b.Helper()
	debug.FreeOSMemory()
	smaps, err := os.ReadFile("/proc/self/smaps")
	nettest.Check(b, err)
	var size float64
	var ring bool
	mib := func(line string) (kib float64) {
		_, err := fmt.Sscan(line, new(string), &kib)
		nettest.Check(b, err)
		return kib / 1024
	}
	for line := range strings.Lines(string(smaps)) {
		switch {
		case strings.Contains(line, " socket:["):
			ring = true
		case strings.HasPrefix(line, "Size:"):
			size = mib(line)
		case strings.HasPrefix(line, "Rss:"):
			resident += mib(line)
		case strings.HasPrefix(line, "VmFlags:"):
			if ring || strings.Contains(line, " dc") {
				locked += size
			}
			ring = false
		}
	}
	return resident, locked
}

// An operation changes the MTU of the route that all the endpoints use, which
// shows in each one's Info. The figure is the process's CPU time, with the kernel's
// part and with whatever the endpoints do by the clock meanwhile.
func BenchmarkRouteChange(b *testing.B) {
	const endpoints, addresses = 1000, 500
	p := nettest.Pair(b, testenv.Options{})
	for i := range addresses {
		nettest.Check(b, p.A.AddAddr(netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 19, byte(i >> 8), byte(i)}), 32)))
	}
	es := make([]*dgram.Endpoint, endpoints)
	for i := range es {
		es[i] = dial(b, p, dgram.Config{Endpoints: endpoints, RxRing: 64, TxRing: 64})
	}
	defer abort(b, es...)
	route := &netlink.Route{LinkIndex: p.A.Index, Dst: netlink.NewIPNet(p.B.IPv4.AsSlice()), MTU: 1500}
	var spent time.Duration
	awaitIdle(b)
	for b.Loop() {
		route.MTU = 1300 + (route.MTU+1)%100
		before := cpuTime(b)
		nettest.Check(b, p.A.Host.Netlink().RouteReplace(route))
		awaitIdle(b)
		spent += cpuTime(b) - before
		for _, e := range es {
			if info := e.Info(); info.Path != dgram.PathXDP || info.MaxPayload != nettest.IPv4.MaxPayload(route.MTU) {
				b.Fatalf("with an MTU of %d, info is %+v", route.MTU, info)
			}
		}
	}
	b.ReportMetric(0, "ns/op") // mostly the wait for the process to be idle
	b.ReportMetric(spent.Seconds()*1000/float64(b.N), "cpu-ms/op")
}

// awaitIdle returns once the process has used under 2% of a core for 250 ms.
func awaitIdle(b *testing.B) {
	b.Helper()
	const quiet = 250 * time.Millisecond
	nettest.Until(b, "the process to be idle", func() bool {
		before := cpuTime(b)
		time.Sleep(quiet)
		return cpuTime(b)-before < quiet/50
	})
}

func cpuTime(b *testing.B) time.Duration {
	b.Helper()
	var ts unix.Timespec
	nettest.Check(b, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &ts))
	return time.Duration(ts.Nano())
}
