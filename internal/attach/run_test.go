//go:build linux

package attach_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// runs returns runs of equal-sized datagrams, some of which adjoin in memory.
func runs(rng *rand.Rand) (ps [][]byte) {
	for range 1 + rng.IntN(3) {
		size := []int{0, 1, 64, 700, 1400}[rng.IntN(5)]
		n, gaps := []int{1, 2, 45, 46, 47, 64, 128, 129, 200}[rng.IntN(9)], rng.IntN(2)
		mem := make([]byte, n*(size+1))
		for i := range mem {
			mem[i] = byte(rng.Uint32())
		}
		for range n {
			ps, mem = append(ps, mem[:size]), mem[size+gaps*rng.IntN(2):]
		}
	}
	return ps
}

func TestKernelRunsArriveWhole(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		peer := nettest.ListenUDP(t, p.B.Host, f.Addr(p.B, 9))
		e := dgramtest.Dial(t, p.A.Host, dgram.Config{Path: dgram.PathKernel}, f.Addr(p.B, 9))
		rng, total := rand.New(rand.NewPCG(1, 2)), uint64(0)
		for range 30 {
			var want [][]byte
			for _, flags := range []dgram.Flags{dgram.More, 0} {
				ps := runs(rng)
				total += uint64(len(ps))
				if n, last, err := e.SendBatch(ps, flags); n != len(ps) || last != total || err != nil {
					t.Fatalf("SendBatch: %d, %d, %v; want %d, %d", n, last, err, len(ps), total)
				}
				for _, p := range ps {
					want = append(want, bytes.Clone(p))
					clear(p) // it is free
				}
			}
			// The kernel may reorder what leaves from different cores.
			missing := map[string]int{}
			for _, p := range want {
				got, _ := nettest.Read(t, peer)
				missing[string(p)]++
				missing[string(got)]--
			}
			for p, n := range missing {
				if n != 0 {
					t.Fatalf("a datagram of %d bytes is missing %d times", len(p), n)
				}
			}
		}
		if s := dgramtest.Settled(t, e); s.Transmitted != total || s.KernelSent != total {
			t.Errorf("sent %d: %+v", total, s)
		}
	})
}

// resolved returns an endpoint that has sent seq 1, and so knows its next hop.
func resolved(t *testing.T, p *testenv.Pair) *dgram.Endpoint {
	t.Helper()
	addr := nettest.IPv4.Addr(p.B, 9)
	peer := nettest.ListenUDP(t, p.B.Host, addr)
	e := dgramtest.Dial(t, p.A.Host, dgram.Config{Path: dgram.PathKernel, MaxDelay: -1}, addr)
	_, err := e.Send(nil, 0)
	nettest.Check(t, err)
	nettest.Read(t, peer)
	return e
}

func TestShortKernelRunWaitsForMore(t *testing.T) {
	e := resolved(t, nettest.Pair(t, testenv.Options{}))
	_, _, err := e.SendBatch([][]byte{{1}, {2}, {3}}, dgram.More)
	if s := e.Stats(); err != nil || s.Accepted != 4 || s.Transmitted != 1 {
		t.Errorf("%v, %+v; want 3 queued", err, s)
	}
}

func TestDroppedKernelRunIsNoSuccess(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	e := resolved(t, p)
	noRoom := &netlink.Tbf{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: p.A.Index, Parent: netlink.HANDLE_ROOT}, Rate: 1 << 20, Buffer: 1 << 20, Limit: 1}
	nettest.Check(t, p.A.Host.Netlink().QdiscAdd(noRoom))
	full := make([]byte, 1400)
	_, _, err := e.SendBatch([][]byte{full, full, full}, 0)
	nettest.Check(t, err)
	for i, c := range dgramtest.Completions(t, e, 3) {
		if c.Seq != uint64(i+2) || !errors.Is(c.Err, dgram.ErrUnconfirmed) {
			t.Errorf("completion %d is %+v", i, c)
		}
	}
}
