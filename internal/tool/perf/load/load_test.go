package load

import (
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var smallest = transport.Size{Min: MinSize, Max: MinSize}

func TestTallyAgreesWithASet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		got, want, seen := new(tally), Counts{}, map[uint64]bool{}
		var highest uint64
		for _, seq := range rapid.SliceOf(rapid.Uint64Range(1, 40)).Draw(t, "arrivals") {
			got.note(seq)
			if seen[seq] {
				want.Duplicates++
			} else if seq < highest {
				want.Reordered++
			}
			seen[seq], highest = true, max(highest, seq)
		}
		want.Received, want.Missing = uint64(len(seen)), highest-uint64(len(seen))
		if got.Counts != want {
			t.Fatalf("got %+v, want %+v", got.Counts, want)
		}
	})
}

func TestTallyTakesAHugeGap(t *testing.T) {
	got := new(tally)
	for _, seq := range []uint64{1 << 60, 1<<60 - 1, 5} {
		got.note(seq)
	}
	if want := (Counts{Received: 2, Reordered: 1, Missing: 1<<60 - 2}); got.Counts != want {
		t.Errorf("got %+v, want %+v", got.Counts, want)
	}
}

// mirror returns what it was last sent, after a delay that depends on its number.
type mirror struct {
	transport.Conn
	last  []byte
	delay func(seq uint64) time.Duration
}

func (*mirror) SetDeadline(time.Time) error { return nil }

func (m *mirror) Send(messages [][]byte) error {
	m.last = slices.Clone(messages[len(messages)-1])
	return nil
}

func (m *mirror) Recv(fn func([]byte)) error {
	seq, _ := number(m.last, smallest)
	time.Sleep(m.delay(seq))
	fn(m.last)
	return nil
}

// The other replies take a little longer than the pace, so that the loop never
// spins, which on a fake clock would be for ever.
func TestPacedPingWeighsAStall(t *testing.T) {
	for name, stalled := range map[string]uint64{"in the middle": 300, "at the end": 700} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				conn := &mirror{delay: func(seq uint64) time.Duration {
					if seq == stalled {
						return 400 * time.Millisecond
					}
					return time.Millisecond + time.Microsecond
				}}
				f, h := &Flow{Conn: conn, Size: smallest, Duration: time.Second, Rate: 1000}, NewHistogram()
				nettest.Check(t, f.Ping(t.Context(), h))
				if p90 := time.Duration(h.ValueAtPercentile(90)); h.TotalCount() != 1000 || p90 < 200*time.Millisecond {
					t.Errorf("%d round trips with a p90 of %v, want 1000 that show the stall", h.TotalCount(), p90)
				}
			})
		})
	}
}

func TestSendKeepsWithinItsWindow(t *testing.T) {
	// The run is shorter than a stall, after which a sender would go on.
	conn := new(mirror)
	f := &Flow{Conn: conn, Size: smallest, Batch: 10, Duration: stall * 4 / 5, Seen: new(atomic.Uint64), Window: 100}
	f.Seen.Store(50)
	nettest.Check(t, f.Send(t.Context()))
	last, _ := number(conn.last, smallest)
	if c, _ := f.Progress(); c.Sent != 150 || last != 150 {
		t.Errorf("sent up to %d and counted %d, want 100 past the 50 that were seen", last, c.Sent)
	}
}

func TestJitterIgnoresTheClocksOffset(t *testing.T) {
	got := new(tally)
	for i, transit := range []time.Duration{50, 60, 40, 40} {
		left := time.Hour + time.Duration(i)*1000
		got.noteTransit(left, left-time.Hour+transit)
	}
	if jitter := got.Jitter(Counts{}); jitter != (10+20+0)/3 {
		t.Errorf("the jitter is %v, want 10ns", jitter)
	}
}

func TestMixedSizesAreEvenAndChecked(t *testing.T) {
	size, counts := transport.Size{Min: 16, Max: 19}, map[int]int{}
	for i, p := range newBatch(size, 4000).fill(0, 4000, 1) {
		counts[len(p)]++
		if seq, _ := number(p, size); seq != uint64(i+1) {
			t.Fatalf("message %d has the number %d", i+1, seq)
		}
		if _, ok := number(p[:len(p)-1], size); ok {
			t.Fatalf("message %d passes when cut short", i+1)
		}
	}
	for n := size.Min; n <= size.Max; n++ {
		if counts[n] < 900 {
			t.Errorf("the sizes are uneven: %v", counts)
		}
	}
}

// greeters greet in turn, and record whom the listener connects to.
type greeters struct {
	mirror
	from      []netip.AddrPort
	connected netip.AddrPort
}

func (g *greeters) ReadFromUDPAddrPort([]byte) (n int, from netip.AddrPort, err error) {
	from, g.from = g.from[0], g.from[1:]
	return MinSize, from, nil
}

func (g *greeters) Connect(peer netip.AddrPort) error {
	g.connected = peer
	return nil
}

func TestAcceptKeepsToItsClient(t *testing.T) {
	client := netip.MustParseAddrPort("198.18.0.1:7")
	g := &greeters{from: []netip.AddrPort{netip.MustParseAddrPort("198.18.0.9:7"), client}}
	nettest.Check(t, Accept(g, smallest, client.Addr()))
	if g.connected != client {
		t.Errorf("connected to %v, want %v", g.connected, client)
	}
}
