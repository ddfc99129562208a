package setup

import (
	"fmt"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// These measure a cost at its usual size, and at ten times that.

func nth(base string, n int) netip.Addr {
	a := netip.MustParseAddr(base).As4()
	a[2], a[3] = byte(n>>8), byte(n)
	return netip.AddrFrom4(a)
}

// member returns an endpoint whose namespace allows it any number of memberships.
func member(b *testing.B, c dgram.Config) *dgram.Endpoint {
	p := nettest.Pair(b, testenv.Options{})
	for _, name := range []string{"ipv4/igmp_max_memberships", "ipv4/igmp_max_msf", "core/optmem_max"} {
		nettest.Check(b, p.A.Host.Do(func() error { return os.WriteFile("/proc/sys/net/"+name, []byte("10000000"), 0) }))
	}
	c.Interface, c.SoleMember = p.A.Name, true
	return dgramtest.Listen(b, p.A.Host, c, netip.AddrPortFrom(netip.IPv4Unspecified(), port))
}

// An operation joins and leaves one more. The kernel path shows what the kernel's own
// lists cost, which do grow.
func BenchmarkJoin(b *testing.B) {
	group := nth("232.1.0.0", 0)
	for _, path := range []dgram.Path{dgram.PathXDP, dgram.PathKernel} {
		for _, n := range []int{200, 2000} {
			b.Run(fmt.Sprintf("%v/groups=%d", path, n), func(b *testing.B) {
				e := member(b, dgram.Config{Path: path})
				for i := range n {
					nettest.Check(b, e.JoinGroup(nth("239.1.0.0", i), ""))
				}
				for b.Loop() {
					nettest.Check(b, e.JoinGroup(group, ""))
					nettest.Check(b, e.LeaveGroup(group, ""))
				}
			})
			b.Run(fmt.Sprintf("%v/sources=%d", path, 2*n), func(b *testing.B) {
				e := member(b, dgram.Config{Path: path})
				for i := range 2 * n {
					nettest.Check(b, e.JoinSourceGroup(group, nth("198.19.0.0", 1+i), ""))
				}
				for source := nth("198.19.0.0", 1+2*n); b.Loop(); {
					nettest.Check(b, e.JoinSourceGroup(group, source, ""))
					nettest.Check(b, e.LeaveSourceGroup(group, source, ""))
				}
			})
		}
	}
}

// An operation attaches one endpoint to every interface. The figure is the median of the last five.
func BenchmarkAttach(b *testing.B) {
	for _, n := range []int{10, 100} {
		b.Run(fmt.Sprint("interfaces=", n), func(b *testing.B) {
			here, there := nettest.Host(b), nettest.Host(b)
			var names []string
			for i := range n {
				l, _, err := testenv.Join(here, there, uint8(i), testenv.Options{})
				nettest.Check(b, err)
				names = append(names, l.Name)
			}
			var last []float64
			for b.Loop() {
				e := dgramtest.Listen(b, here, dgram.Config{Endpoints: 1, RxRing: 64, TxRing: 64}, netip.AddrPortFrom(netip.IPv4Unspecified(), port))
				for i, name := range names {
					start := time.Now()
					nettest.Check(b, e.Attach(b.Context(), name))
					if i >= n-5 {
						last = append(last, time.Since(start).Seconds()*1000)
					}
				}
				abort(b, e)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(last), "ms/attach")
		})
	}
}
