package fastpath_test

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

var zeroCopyDrivers = map[string]manners{
	"ixgbe":       {ring: 512, atFullRing: keepsFrame},
	"i40e":        {ring: 512, atFullRing: endsPoll},
	"ice":         {ring: 2048, atFullRing: endsPoll},
	"mlx5":        {ring: 1024},
	"large rings": {ring: 8192},
}

// closed ends e after the test, and waits for the detach, before the driver goes.
func closed(t *testing.T, e *dgram.Endpoint) *dgram.Endpoint {
	t.Cleanup(func() { _ = e.Close() })
	return e
}

func listenOn(t *testing.T, s *simulated, p *testenv.Pair, port uint16) (*dgram.Endpoint, netip.AddrPort) {
	t.Helper()
	addr := nettest.IPv4.Addr(p.A, port)
	e := closed(t, dgramtest.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP, RxRing: 256, Endpoints: 2}, addr))
	if info := e.Info(); !info.ZeroCopy {
		t.Fatalf("Info is %+v, want zero-copy", info)
	}
	s.steer(port)
	return e, addr
}

func drain(t *testing.T, e *dgram.Endpoint) (n int) {
	t.Helper()
	for {
		more, err := e.TryRecv(func(m dgram.Message) {
			if string(m.Data) != "payload" {
				t.Errorf("received %q", m.Data)
			}
		})
		if nettest.Check(t, err); more == 0 {
			return n
		}
		n += more
	}
}

func TestAnUnreadEndpointStarvesNobody(t *testing.T) {
	for name, m := range zeroCopyDrivers {
		t.Run(name, func(t *testing.T) {
			const bursts, each = 100, 20
			s, p := simulate(t, m), nettest.Pair(t, testenv.Options{})
			unread, toUnread := listenOn(t, s, p, 1001)
			reader, toReader := listenOn(t, s, p, 1002)
			burst := slices.Repeat([]netip.AddrPort{toUnread, toReader, nettest.IPv4.Addr(p.A, 22)}, each)
			read := 0
			for range bursts {
				s.receive(nettest.IPv4.Addr(p.B, 9), burst...)
				read += drain(t, reader)
			}
			if read != bursts*each || s.passed != bursts*each {
				t.Errorf("of %d each, the other endpoint got %d and the kernel %d", bursts*each, read, s.passed)
			}
			if kept := drain(t, unread); kept != 256 {
				t.Errorf("the unread endpoint kept %d datagrams, want its ring's 256", kept)
			}
		})
	}
}

func TestTheHardwaresRingIsFullWhenEveryEndpointsIs(t *testing.T) {
	for name, m := range zeroCopyDrivers {
		t.Run(name, func(t *testing.T) {
			s, p := simulate(t, m), nettest.Pair(t, testenv.Options{})
			from := nettest.IPv4.Addr(p.B, 9)
			for _, port := range []uint16{1001, 1002} {
				_, addr := listenOn(t, s, p, port)
				s.receive(from, slices.Repeat([]netip.AddrPort{addr}, 256)...)
			}
			s.receive(from, slices.Repeat([]netip.AddrPort{nettest.IPv4.Addr(p.A, 22)}, m.ring)...)
			if s.short > 0 || s.missed > 0 || s.passed != m.ring {
				t.Errorf("%d polls lacked frames; of a burst of %d the NIC missed %d and the kernel got %d", s.short, m.ring, s.missed, s.passed)
			}
		})
	}
}

func TestFramesFollowARingThatGrowsUnderAnEndpoint(t *testing.T) {
	s, p := simulate(t, manners{ring: 512}), nettest.Pair(t, testenv.Options{})
	_, addr := listenOn(t, s, p, 1001)
	from := nettest.IPv4.Addr(p.B, 9)
	s.receive(from, slices.Repeat([]netip.AddrPort{addr}, 256)...)
	s.locked(func() { s.ring, s.traits.RxRing = 1024, 1024 })
	nettest.Until(t, "the larger ring is full", func() bool {
		s.receive(from)
		return len(s.posted) == s.ring
	})
}

// The rate is in the driver's own time, so the load of this machine has no say.
func TestLateCompletionsDoNotSlowASender(t *testing.T) {
	const n = 10000
	for name, c := range map[string]struct {
		txRing    int
		wireSpeed bool
	}{"by default": {0, true}, "unlike with a small ring": {256, false}} {
		t.Run(name, func(t *testing.T) {
			s, p := simulate(t, manners{ring: 512, lateness: 126 * time.Microsecond, batch: 64}), nettest.Pair(t, testenv.Options{})
			config := dgram.Config{Path: dgram.PathXDP, TxRing: c.txRing, Endpoints: 1}
			e := closed(t, dgramtest.Dial(t, p.A.Host, config, nettest.IPv4.Addr(p.B, 9)))
			for i := range uint32(n) {
				_, err := e.Send(binary.BigEndian.AppendUint32(nil, i), dgram.More)
				nettest.Check(t, err)
			}
			e.Flush()
			s.locked(func() {
				if rate := n / s.now; (rate > 0.99*wireRate) != c.wireSpeed {
					t.Errorf("%.1f million datagrams a second, on a wire that takes 15", rate/1e6)
				}
				s.complete(len(s.inFlight))
			})
			if stats := dgramtest.Settled(t, e); stats.Transmitted != n || len(s.sent) != n {
				t.Fatalf("the driver sent %d, and Stats is %+v", len(s.sent), stats)
			}
			for i, payload := range s.sent {
				if got := binary.BigEndian.Uint32(payload); got != uint32(i) {
					t.Fatalf("frame %d held datagram %d when the device had done with it", i, got)
				}
			}
		})
	}
}

func TestABatchOfAllTXRingsFitsTheKernelsArray(t *testing.T) {
	for name, rings := range map[string][]int{"a larger ring": {64, 256}, "equal rings": {64, 64, 64}} {
		t.Run(name, func(t *testing.T) {
			s, p := simulate(t, manners{ring: 64}), nettest.Pair(t, testenv.Options{})
			r, batch := request(t, p.A, false), 0
			for _, size := range rings {
				r.RxRing, r.TxRing = 64, size
				lease, err := acquire(t, r)
				nettest.Check(t, err)
				batch += int(lease.TX.TX().Size())
			}
			if batch > s.txDescs {
				t.Errorf("the driver can take %d descriptors into an array of %d", batch, s.txDescs)
			}
		})
	}
}
