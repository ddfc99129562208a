package live

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// A twin is one of two hosts that are alike, but that one has a kernel socket
// where the other has an endpoint.
type twin struct {
	*testenv.Pair
	conn net.PacketConn
	wire *nettest.Tap // at the peer
}

type twins struct {
	f                nettest.Family
	kernel, endpoint twin
	e                *dgram.Endpoint
	spare            netip.Addr   // the last that catchUp used
	passed           *nettest.Tap // sees what the program leaves to the kernel
}

// newTwins listens on the wildcard address, which leaves the most to check.
func newTwins(t *testing.T, f nettest.Family, prepare func(*testenv.Pair)) *twins {
	t.Helper()
	w := &twins{f: f}
	for _, side := range []*twin{&w.kernel, &w.endpoint} {
		side.Pair = nettest.Pair(t, testenv.Options{})
		check(t, side.A.SetMAC(ourMAC))
		if prepare != nil {
			prepare(side.Pair)
		}
		side.wire = nettest.NewTap(t, side.B)
	}
	w.kernel.conn = nettest.ListenUDP(t, w.kernel.A.Host, wildcard(f))
	w.e = dgramtest.Listen(t, w.endpoint.A.Host, on(fast, w.endpoint.A), wildcard(f))
	w.endpoint.conn, w.passed = w.e, nettest.NewTap(t, w.endpoint.A)
	return w
}

// ordinary is a datagram that both must receive.
func (w *twins) ordinary() packet {
	return packet{srcMAC: otherMAC, dstMAC: ourMAC, src: w.f.Addr(w.kernel.B, 5000), dst: w.f.Addr(w.kernel.A, port), data: []byte("a payload of thirty-two bytes...")}
}

// deliver injects frames, and returns the datagrams that came of them. Two marks
// follow the frames, of which the first has to take the companion, so that it need not wait for what does not come.
func (w *twins) deliver(t *testing.T, side twin, frames [][]byte) (got []string) {
	t.Helper()
	mark := w.ordinary()
	mark.data = random(32)
	for _, frame := range slices.Concat(frames, mark.fragments(), [][]byte{mark.frame()}) {
		side.wire.Inject(frame)
	}
	for marks := 0; marks < 2; {
		if data, from := nettest.Read(t, side.conn); bytes.Equal(data, mark.data) {
			marks++
		} else {
			// Package net cannot name the zones of another namespace.
			got = append(got, fmt.Sprintf("%q from %v port %d", data, from.Addr().WithZone(""), from.Port()))
		}
	}
	slices.Sort(got)
	return got
}

// reopen has the next frame judged by the rings, though the kernel may have had the last.
// It reports whether that has worked. The rings wait 20 ms for a datagram that the kernel has dropped.
func (w *twins) reopen(t *testing.T) bool {
	t.Helper()
	for end := time.Now().Add(50 * time.Millisecond); time.Now().Before(end) && w.e.Info().Path == dgram.PathXDP; time.Sleep(time.Millisecond) {
		for range 2 { // reading the first may open the rings
			before := w.e.Stats().KernelReceived
			w.endpoint.wire.Inject(w.ordinary().frame())
			nettest.Read(t, w.e)
			if w.e.Stats().KernelReceived == before {
				return true
			}
		}
	}
	return false
}

// differ returns what the kernel socket received, and how the endpoint differs.
func (w *twins) differ(t *testing.T, frames ...[]byte) ([]string, error) {
	t.Helper()
	w.reopen(t)
	want, got := w.deliver(t, w.kernel, frames), w.deliver(t, w.endpoint, frames)
	if !slices.Equal(got, want) {
		return want, fmt.Errorf("the endpoint received %v, a kernel socket %v, of the frames %x", got, want, frames)
	}
	return want, nil
}

// agree fails unless both receive the same n datagrams. Where that is none, the
// endpoint must have counted each frame or left it to the kernel.
func (w *twins) agree(t *testing.T, n int, frames ...[]byte) {
	t.Helper()
	before := w.e.Stats()
	w.passed.Frames()
	want, err := w.differ(t, frames...)
	check(t, err)
	if len(want) != n {
		t.Fatalf("a kernel socket received %v, but the test is meant to give %d", want, n)
	}
	after, passed := w.e.Stats(), w.passed.Frames()
	invalid := int(after.Invalid - before.Invalid)
	if after.Dropped-before.Dropped < uint64(invalid) || n > 0 && invalid > 0 {
		t.Fatalf("stats went from %+v to %+v", before, after)
	}
	for _, frame := range frames {
		// By the tail, because the kernel takes a VLAN tag off.
		tail := frame[min(len(frame), ethSize+4):]
		if n == 0 && invalid != len(frames) && !slices.ContainsFunc(passed, func(p []byte) bool { return bytes.HasSuffix(p, tail) }) {
			t.Fatalf("the frame %x vanished uncounted; %+v", frame, after)
		}
	}
}

// change applies fn to both hosts, and waits until both then receive n of frame.
func (w *twins) change(t *testing.T, n int, frame []byte, fn func(*testenv.Pair) error) {
	t.Helper()
	check(t, errors.Join(fn(w.kernel.Pair), fn(w.endpoint.Pair)))
	poll(t, func() error { _, err := w.differ(t, frame); return err })
	w.catchUp(t)
	w.agree(t, n, frame)
}

// catchUp waits until the endpoint has acted on every change so far, which
// agreeing does not show: the kernel may have judged in its place. It hears of
// changes in order, and a new address is one that shows.
func (w *twins) catchUp(t *testing.T) {
	t.Helper()
	w.spare = cmp.Or(w.spare, pick(w.f, "198.18.0.200", "2001:db8::200")).Next()
	addAddr(t, w.endpoint.A, w.spare)
	probe := w.ordinary()
	probe.dst = at(w.spare)
	nettest.Until(t, "a new address to get the fast path", func() bool {
		before := w.e.Stats()
		probe.data = random(32)
		w.endpoint.wire.Inject(probe.frame())
		for data := []byte(nil); !bytes.Equal(data, probe.data); {
			data, _ = nettest.Read(t, w.e)
		}
		return w.e.Stats().KernelReceived == before.KernelReceived
	})
}
