package live

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"runtime"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// crowd plays many peers behind a gateway. On the link itself they would fill
// the neighbour table, which all namespaces share.
type crowd struct {
	*testenv.Pair
	f      nettest.Family
	tap    *nettest.Tap
	mac    net.HardwareAddr
	server *dgram.Endpoint
	addrs  []netip.Addr // the server's
}

func newCrowd(t *testing.T, c dgram.Config, f nettest.Family) *crowd {
	t.Helper()
	p := nettest.Pair(t, testenv.Options{})
	cr := &crowd{Pair: p, f: f, mac: mac(t, p.A), addrs: []netip.Addr{
		f.Addr(p.A, 0).Addr(), pick(f, "198.18.0.11", "2001:db8::11"), pick(f, "198.18.0.12", "2001:db8::12"),
	}}
	for _, a := range cr.addrs[1:] {
		addAddr(t, p.A, a)
	}
	defaultRoute(t, f, p.A, p.B)
	check(t, p.A.Host.Netlink().LinkSetGSOMaxSegs(device(p.A), 1))
	setNeighbour(t, p.A, f.Addr(p.B, 0).Addr(), mac(t, p.B), netlink.NUD_PERMANENT, 0)
	cr.server = dgramtest.Listen(t, p.A.Host, on(c, p.A), wildcard(f))
	echo(t, cr.server)
	cr.tap = nettest.NewTap(t, p.B)
	return cr
}

// request is peer number n's question to the server's address number asks.
func (c *crowd) request(n, asks int) packet {
	raw := pick(c.f, "198.19.0.0", "2001:db8:f::").AsSlice()
	binary.BigEndian.PutUint16(raw[len(raw)-2:], uint16(n))
	src, _ := netip.AddrFromSlice(raw)
	return packet{
		srcMAC: otherMAC, dstMAC: c.mac, src: netip.AddrPortFrom(src, uint16(20000+n>>16)), dst: at(c.addrs[asks%len(c.addrs)]),
		data: binary.BigEndian.AppendUint64(nil, uint64(n)),
	}
}

const burst = 100

func TestTenThousandPeers(t *testing.T) {
	const peers, rounds = 10000, 2
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		cr := newCrowd(t, c, f)
		for round := range rounds { // each peer asks another address the second time
			for first := 0; first < peers; first += burst {
				open := map[netip.AddrPort]packet{}
				for n := first; n < first+burst; n++ {
					q := cr.request(n, n+round)
					open[q.src] = q
					cr.tap.Inject(q.frame())
				}
				nettest.Until(t, "every answer", func() bool {
					for _, a := range seen(cr.tap) {
						if q, ok := open[a.dst]; !ok || a.src != q.dst || !bytes.Equal(a.data, q.data) {
							t.Fatalf("the answer %+v does not fit the question %+v", a, q)
						}
						delete(open, a.dst)
					}
					return len(open) == 0
				})
			}
		}
		// Only a peer's first answer may be left to the kernel.
		s := dgramtest.Settled(t, cr.server)
		if s.Transmitted != peers*rounds || usual(c) == byXDP && (s.KernelReceived != 0 || s.KernelSent > peers) {
			t.Errorf("stats are %+v", s)
		}
	})
}

func liveHeap() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestFloodOfNewSources(t *testing.T) {
	const half = 50000
	cr := newCrowd(t, fast, nettest.IPv6)
	known := nettest.DialUDP(t, cr.B.Host, at(cr.A.IPv6))
	flood := func(from, to int) int64 {
		for first := from; first < to; first += burst {
			for n := first; n < first+burst; n++ {
				cr.tap.Inject(cr.request(n, 0).frame())
			}
			roundTrip(t, known, 32)
			cr.tap.Frames()
		}
		return liveHeap()
	}
	start := liveHeap()
	full := flood(0, half)
	later := flood(half, 2*half)
	t.Logf("the heap grew by %d KiB, then by %d KiB", (full-start)>>10, (later-full)>>10)
	// Keeping a mere address for each new source would take more.
	if later-full > half*16 || later-start > 32<<20 {
		t.Error("memory grows with the number of sources")
	}
	if s := dgramtest.Settled(t, cr.server); s.Dropped != 0 || s.Failed != 0 {
		t.Errorf("stats are %+v", s)
	}
}
