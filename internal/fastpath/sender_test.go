package fastpath

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
	"github.com/xdpfab/xdpfab/xdp"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func acquire(t *testing.T, l *testenv.Link) *Lease {
	t.Helper()
	h := nettest.In(t, l.Host, func() (*host.Host, error) { return host.Open(t.Context()) })
	defer h.Close()
	link, err := h.Link(l.Index)
	nettest.Check(t, err)
	lease, err := Acquire(t.Context(), Request{Host: h, Link: link})
	nettest.Check(t, err)
	return lease
}

// transmit sends n datagrams from A to B on a fresh ring.
func transmit(t *testing.T, p *testenv.Pair, l *Lease, n uint32) {
	t.Helper()
	peer := nettest.IPv4.Addr(p.B, 9)
	table := nettest.In(t, p.A.Host, func() (*connect.Table, error) {
		return connect.Open(connect.Config{Local: nettest.IPv4.Addr(p.A, 9), TTL4: 64})
	})
	defer table.Close()
	table.SetFastPath(p.A.Index, l.MaxFrame)
	table.Resolve(table.Lookup(peer, netip.Addr{}))
	nettest.Until(t, "the next hop is known", func() bool { return table.Lookup(peer, netip.Addr{}).Direct > 0 })
	ring := l.TX.TX()
	for i := range n {
		offset := int(i) * l.TX.FrameSize
		length := table.Lookup(peer, netip.Addr{}).Put(l.TX.Frames[offset:], make([]byte, 1000), 0)
		*ring.At(i) = xdp.Desc{Addr: l.TX.Addr + uint64(offset), Len: uint32(length)}
	}
	ring.Publish(n)
	nettest.Check(t, l.TX.Kick())
}

// A stalled veth completes frames late, as a NIC without a carrier does.
func TestFramesThatTheDeviceHoldsAreNotUsedAgain(t *testing.T) {
	const n = 20
	for name, replace := range map[string]func(*testing.T, *testenv.Link, *Lease) *Lease{
		"by the same lease": func(t *testing.T, _ *testenv.Link, l *Lease) *Lease {
			if err := l.sender.sender.Reset(); !errors.Is(err, errHeld) {
				t.Errorf("Reset gave %v, want %v", err, errHeld)
			}
			return l
		},
		"by the next lease": func(t *testing.T, link *testenv.Link, l *Lease) *Lease {
			l.Release()
			nettest.Until(t, "the lease's frames are free", func() bool {
				pool := l.device.pool
				pool.mu.Lock()
				defer pool.mu.Unlock()
				return pool.returning == 0
			})
			return acquire(t, link)
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{})
			other := acquire(t, p.A)
			defer other.Release()
			other.device.mode.inPlace = true
			release := nettest.Stall(t, p.B)
			l := acquire(t, p.A)
			transmit(t, p, l, n)

			l = replace(t, p.A, l)
			defer l.Release()
			if l.TX.TX() != nil || !errors.Is(l.sender.sender.Reset(), errHeld) {
				t.Fatal("the ring is offered while the device holds its frames")
			}
			release()
			nettest.Until(t, "the frames are free", func() bool { return l.sender.sender.Reset() == nil })
			if got := l.TX.Reclaim(0, n); got != 0 {
				t.Fatalf("%d completions of the old socket count for the new one", got)
			}
			transmit(t, p, l, n)
			freed := uint32(0)
			nettest.Until(t, "the new frames complete", func() bool {
				freed += l.TX.Reclaim(freed, n-freed)
				return freed == n
			})
		})
	}
}
