package live

import (
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestLateReadHasTheTimeOfArrival(t *testing.T) {
	t.Parallel()
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		plain := dgramtest.Listen(t, p.A.Host, c, f.Addr(p.A, port+1))
		c.Timestamps = true
		e, sender := dgramtest.Listen(t, p.A.Host, c, f.Addr(p.A, port)), nettest.DialUDP(t, p.B.Host, f.Addr(p.A, port))
		receivesBy(t, usual(c), e, sender)
		const skew = time.Millisecond
		before := time.Now()
		write(t, sender, random(32))
		write(t, sender, random(1400))
		write(t, nettest.DialUDP(t, p.B.Host, f.Addr(p.A, port+1)), random(32))
		if m := receive(t, plain, 1)[0]; !m.Time().IsZero() {
			t.Errorf("without Timestamps the time is %v", m.Time())
		}
		after := time.Now().Add(100 * time.Millisecond)
		time.Sleep(300 * time.Millisecond)
		for _, m := range receive(t, e, 2) {
			if at := m.Time(); at.Before(before.Add(-skew)) || at.After(after) {
				t.Errorf("%d bytes arrived %v after they were sent, and were read after %v", len(m.Data), at.Sub(before), time.Since(before))
			}
		}
	})
}

func TestOneLoopPollsSeveralEndpoints(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		es := []*dgram.Endpoint{dgramtest.Listen(t, p.A.Host, c, f.Addr(p.A, port)), dgramtest.Listen(t, p.A.Host, c, f.Addr(p.A, port+1))}
		got, want := 0, 0
		count := func(dgram.Message) { got++ }
		// A sender on this host reaches the companion.
		for _, h := range []*testenv.Host{p.B.Host, p.A.Host, p.B.Host, p.A.Host} {
			for i, e := range es {
				if n, err := e.TryRecv(count); n != 0 || err != nil {
					t.Fatalf("with nothing there, TryRecv gave %d and %v", n, err)
				}
				write(t, nettest.DialUDP(t, h, f.Addr(p.A, port+uint16(i))), random(32))
				want++
			}
			nettest.Until(t, "both datagrams", func() bool {
				for _, e := range es {
					_, err := e.TryRecv(count)
					check(t, err)
				}
				return got == want
			})
		}

		e, ms := es[0], []ipv4.Message{{Buffers: [][]byte{make([]byte, 64)}}}
		_, err := e.ReadBatch(ms, unix.MSG_DONTWAIT)
		wantErr(t, err, unix.EAGAIN)
		write(t, nettest.DialUDP(t, p.B.Host, f.Addr(p.A, port)), random(32))
		nettest.Until(t, "the datagram", func() bool {
			n, err := e.ReadBatch(ms, unix.MSG_DONTWAIT)
			if !errors.Is(err, unix.EAGAIN) {
				check(t, err)
			}
			return n == 1 && ms[0].N == 32
		})
		check(t, e.SetReadDeadline(time.Unix(1, 0)))
		_, err = e.TryRecv(count)
		wantErr(t, err, os.ErrDeadlineExceeded)
	})
}
