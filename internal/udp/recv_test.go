package udp

import (
	"net/netip"
	"testing"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

func TestReaderGrowsOnceItsBuffersWereAllFilled(t *testing.T) {
	for _, addr := range []string{"127.0.0.1", "::1"} {
		s, d := loopback(t, addr)
		r := s.NewReader(4, netip.IPv6Unspecified(), keepZone)
		var sent, read byte
		// Loopback delivers before the send returns, so each Read is one recvmmsg.
		for _, step := range []struct{ send, want int }{{0, 0}, {3, 3}, {3, 3}, {50, 4}, {0, 32}, {0, 14}, {0, 0}, {33, 32}, {0, 1}} {
			for range step.send {
				d.Data = []byte{sent}
				_, _, err := s.Send([]batch.Datagram{d})
				nettest.Check(t, err)
				sent++
			}
			ms := make([]packet.Message, 64)
			if n := r.Read(ms); n != step.want {
				t.Fatalf("%s: after %d sent and %d read, Read gave %d, want %d", addr, sent, read, n, step.want)
			}
			for _, m := range ms[:step.want] {
				if len(m.Data) != 1 || m.Data[0] != read || m.Peer != d.Peer || m.Local != d.Source || m.ECN != d.ECN {
					t.Errorf("%s: datagram %d is %+v", addr, read, m)
				}
				read++
			}
			if sent <= 6 && len(r.headers) != 4 {
				t.Errorf("%s: the reader grew although a buffer was spare", addr)
			}
		}
	}
}

func TestControlMessagesDoNotAllocate(t *testing.T) {
	s, d := loopback(t, "::1")
	r := s.NewReader(2, netip.IPv6Unspecified(), keepZone)
	ds, ms := []batch.Datagram{d}, make([]packet.Message, 1)
	if n := testing.AllocsPerRun(100, func() {
		if sent, _, err := s.Send(ds); sent != 1 || r.Read(ms) != 1 {
			t.Fatalf("the datagram did not come back: %v", err)
		}
	}); n != 0 {
		t.Errorf("%v allocations for a datagram", n)
	}
}
