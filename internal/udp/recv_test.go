package udp

import (
	"math"
	"net/netip"
	"slices"
	"testing"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

func TestReaderTakesMoreAtATimeTheBusierItIs(t *testing.T) {
	type step struct{ send, limit, want int }
	quiet := []step{{0, 64, 0}, {7, 1, 1}, {0, 64, 4}, {0, 64, 2}}
	busy := append([]step{{3, 1, 3}, {82, 1, 4}}, slices.Repeat([]step{{0, 1, 4}}, growAfter-1)...)
	busy = append(busy, step{0, 1, 32}, step{0, 1, 18}, step{0, 1, 0}, step{33, 1, 32}, step{0, 1, 1})
	for _, addr := range []string{"127.0.0.1", "::1"} {
		s, d := loopback(t, addr)
		r := s.NewReader(netip.IPv6Unspecified())
		var sent, read byte
		// Loopback delivers before the send returns, so each Read is one recvmmsg.
		for i, step := range slices.Concat(quiet, busy) {
			if i == len(quiet) {
				if r.buffers != nil {
					t.Errorf("%s: a quiet reader keeps its buffers", addr)
				}
				_, err := s.SetBusy(true)
				nettest.Check(t, err)
			}
			for range step.send {
				d.Data = []byte{sent}
				_, _, err := s.Send([]batch.Datagram{d}, false)
				nettest.Check(t, err)
				sent++
			}
			ms := r.Read(step.limit, nil)
			if len(ms) != step.want {
				t.Fatalf("%s: after %d sent and %d read, Read gave %d, want %d", addr, sent, read, len(ms), step.want)
			}
			for _, m := range ms {
				if len(m.Data) != 1 || m.Data[0] != read || m.Peer != d.Peer || m.Local != d.Source || m.ECN != d.ECN {
					t.Errorf("%s: datagram %d is %+v", addr, read, m)
				}
				read++
			}
			r.Done()
		}
	}
}

func TestDonePromisesNothingThatTheSieveRefuses(t *testing.T) {
	s, d := loopback(t, "127.0.0.1")
	r := s.NewReader(netip.IPv6Unspecified())
	r.Sieve.Store(new(func(m *packet.Message, _ Arrival) bool { return m.Data[0] != 0 }))
	r.buffers = newBuffers(maxMessages + 1) // as only merged runs fill a batch otherwise
	for i := maxMessages; i >= 0; i-- {
		d.Data = []byte{byte(i)}
		_, _, err := s.Send([]batch.Datagram{d}, false)
		nettest.Check(t, err)
	}
	if n, more := len(r.Read(maxMessages+1, nil)), r.Done(); n != maxMessages || more {
		t.Errorf("Read gave %d, and Done %t", n, more)
	}
}

func TestTheCountOfDropsOutlastsTheKernels(t *testing.T) {
	c := dropCount{last: math.MaxUint32 - 5} // as inherited
	for _, step := range []struct {
		kernels uint32
		want    uint64
	}{{math.MaxUint32, 5}, {4, 10}, {1 << 31, 1<<31 + 6}, {3, 1<<32 + 9}} {
		if c.note(step.kernels); c.total != step.want {
			t.Errorf("at the kernel's %d the total is %d, want %d", step.kernels, c.total, step.want)
		}
	}
}

func TestControlMessagesDoNotAllocate(t *testing.T) {
	s, d := loopback(t, "::1")
	r := s.NewReader(netip.IPv6Unspecified())
	ds := []batch.Datagram{d}
	if n := testing.AllocsPerRun(100, func() {
		if sent, _, err := s.Send(ds, false); sent != 1 || len(r.Read(1, nil)) != 1 || r.Done() {
			t.Fatalf("the datagram did not come back: %v", err)
		}
	}); n != 0 {
		t.Errorf("%v allocations for a datagram", n)
	}
}
