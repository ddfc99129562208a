package dgram_test

import (
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// framedLab is two hosts, and how the framed endpoint on each is opened.
type framedLab struct {
	*testing.T
	la, lb       *testenv.Link
	ca, cb       dgram.Config
	addrA, addrB netip.AddrPort
}

func newFramedLab(t *testing.T, la, lb *testenv.Link, pa, pb dgram.Path) *framedLab {
	// A passing test spends these waits only where it shortens them.
	c := dgram.Config{Framed: true, ConfirmTimeout: nettest.Patience, Linger: nettest.Patience}
	l := &framedLab{t, la, lb, c, c, nettest.IPv4.Addr(la, 7000), nettest.IPv4.Addr(lb, 7001)}
	l.ca.Path, l.cb.Path = pa, pb
	return l
}

// framedOnEachPath runs fn on a veth pair with the same path at both ends.
func framedOnEachPath(t *testing.T, fn func(*framedLab)) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := nettest.Pair(t, testenv.Options{})
		fn(newFramedLab(t, p.A, p.B, path, path))
	})
}

// framedAcrossPaths runs fn for all four pairs of paths.
func framedAcrossPaths(t *testing.T, fn func(t *testing.T, a, b dgram.Path)) {
	dgramtest.EachPath(t, func(t *testing.T, a dgram.Path) {
		dgramtest.EachPath(t, func(t *testing.T, b dgram.Path) { fn(t, a, b) })
	})
}

func (l *framedLab) patient(e *dgram.Endpoint) *dgram.Endpoint {
	l.Helper()
	l.ok(e.SetDeadline(time.Now().Add(nettest.Patience)))
	return e
}

func (l *framedLab) dial() *dgram.Endpoint {
	l.Helper()
	c := l.ca
	c.LocalAddr = l.addrA
	return l.patient(dgramtest.Dial(l, l.la.Host, c, l.addrB))
}

func (l *framedLab) listen() *dgram.Endpoint {
	l.Helper()
	return l.patient(dgramtest.Listen(l, l.lb.Host, l.cb, l.addrB))
}

// meet returns a caller and a listener, which has read the caller's seq 1.
func (l *framedLab) meet() (a, b *dgram.Endpoint) {
	l.Helper()
	b, a = l.listen(), l.dial()
	l.send(a, "first", 0)
	l.expect(b, "first")
	return a, b
}

func (l *framedLab) ok(err error) {
	l.Helper()
	nettest.Check(l, err)
}

func (l *framedLab) is(what string, got, want error) {
	l.Helper()
	if !errors.Is(got, want) {
		l.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (l *framedLab) send(e *dgram.Endpoint, text string, flags dgram.Flags) uint64 {
	l.Helper()
	seq, err := e.Send([]byte(text), flags)
	l.ok(err)
	return seq
}

func (l *framedLab) expect(e *dgram.Endpoint, text string) {
	l.Helper()
	buf := make([]byte, 1<<16)
	if n, err := e.Read(buf); err != nil || string(buf[:n]) != text {
		l.Fatalf("read %.40q (%d bytes), %v; want %.40q (%d bytes)", buf[:n], n, err, text, len(text))
	}
}

func (l *framedLab) readFails(e *dgram.Endpoint, want error) {
	l.Helper()
	_ = l.readError(e, want)
}

// readError is readFails that also returns the error.
func (l *framedLab) readError(e *dgram.Endpoint, want error) error {
	l.Helper()
	_, err := e.Read(make([]byte, 1))
	l.is("Read", err, want)
	return err
}

func (l *framedLab) completes(e *dgram.Endpoint, seq uint64, want error) {
	l.Helper()
	_ = l.completionError(e, seq, want)
}

// completionError is completes that also returns the error.
func (l *framedLab) completionError(e *dgram.Endpoint, seq uint64, want error) error {
	l.Helper()
	c := dgramtest.Completions(l, e, 1)[0]
	if c.Seq != seq || !errors.Is(c.Err, want) {
		l.Fatalf("completion %+v, want seq %d with %v", c, seq, want)
	}
	return c.Err
}

// sendNumbered sends n messages that each hold their own seq.
func (l *framedLab) sendNumbered(e *dgram.Endpoint, n int, flags func(seq uint64) dgram.Flags) {
	l.Helper()
	next := e.Stats().Accepted + 1
	for want := next; want < next+uint64(n); want++ {
		msg := append(binary.BigEndian.AppendUint64(nil, want), make([]byte, want%57)...)
		if seq, err := e.Send(msg, flags(want)); err != nil || seq != want {
			l.Fatalf("Send: seq %d, %v; want seq %d", seq, err, want)
		}
	}
}

// readNumbered reads what sendNumbered sent up to io.EOF, and returns the seqs.
// It may run in a goroutine of its own.
func (l *framedLab) readNumbered(e *dgram.Endpoint, each func(seq uint64)) map[uint64]bool {
	got := map[uint64]bool{}
	for {
		_, err := e.Recv(func(m dgram.Message) {
			if got[m.Seq] || len(m.Data) != 8+int(m.Seq%57) || binary.BigEndian.Uint64(m.Data) != m.Seq {
				l.Errorf("seq %d (seen before: %v) holds %x", m.Seq, got[m.Seq], m.Data)
			}
			got[m.Seq] = true
			each(m.Seq)
		})
		if err != nil {
			if err != io.EOF { //nolint:errorlint // io.Copy and bufio compare it this way
				l.Errorf("Recv: %v, want io.EOF", err)
			}
			return got
		}
	}
}

// rejoin makes the deleted link again, and waits until a, on the caller's host, and b
// have the paths that they had.
func (l *framedLab) rejoin(a, b *dgram.Endpoint) {
	l.Helper()
	var err error
	l.la, l.lb, err = testenv.Join(l.la.Host, l.lb.Host, 0, testenv.Options{})
	l.ok(err)
	for e, path := range map[*dgram.Endpoint]dgram.Path{a: l.ca.Path, b: l.cb.Path} {
		// An Info from before the deletion would not do.
		if path == dgram.PathXDP {
			link := map[*dgram.Endpoint]*testenv.Link{a: l.la, b: l.lb}[e]
			nettest.Until(l, "the program", func() bool { return nettest.Attached(l, link) })
		}
		nettest.Until(l, "the path "+path.String(), func() bool { return e.Info().Path == path })
	}
}

// conversesOn is converse that also checks which path carries e's messages.
func (l *framedLab) conversesOn(path dgram.Path, e, peer *dgram.Endpoint) {
	l.Helper()
	l.converse(e, peer) // which finds the next hop
	before := dgramtest.Settled(l, e)
	l.converse(e, peer)
	s := dgramtest.Settled(l, e)
	if rings := path == dgram.PathXDP; (s.KernelSent == before.KernelSent) != rings || (s.KernelReceived == before.KernelReceived) != rings {
		l.Errorf("on the path %v the stats went from %+v to %+v", path, before, s)
	}
}
