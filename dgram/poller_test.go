package dgram_test

import (
	"context"
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func newPoller(t *testing.T, es ...*dgram.Endpoint) *dgram.Poller {
	p, err := dgram.NewPoller()
	nettest.Check(t, err)
	t.Cleanup(func() { _ = p.Close() }) // the test may have
	for _, e := range es {
		nettest.Check(t, p.Add(e))
	}
	return p
}

// wantEvent fails unless want is the only one.
func wantEvent(t *testing.T, p *dgram.Poller, want dgram.Event) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), nettest.Patience)
	defer cancel()
	events := make([]dgram.Event, 4)
	if n, err := p.Wait(ctx, events); n != 1 || events[0] != want {
		t.Fatalf("Wait gave %+v and %v, want %+v", events[:n], err, want)
	}
}

func wantNoEvent(t *testing.T, p *dgram.Poller) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
	defer cancel()
	events := make([]dgram.Event, 4)
	if n, err := p.Wait(ctx, events); n != 0 || !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("Wait gave %+v and %v", events[:n], err)
	}
}

func TestPollerIsLevelTriggeredOnEveryKindOfEndpoint(t *testing.T) {
	for name, c := range map[string]dgram.Config{
		"quiet": {}, "rings": {Path: dgram.PathXDP}, "framed": {Framed: true}, "framed rings": {Framed: true, Path: dgram.PathXDP},
	} {
		t.Run(name, func(t *testing.T) {
			nettest.NoLeaks(t)
			pair := nettest.Pair(t, testenv.Options{})
			c.MaxDelay = -1
			var here, there []*dgram.Endpoint
			for i := range uint16(3) {
				here = append(here, dgramtest.Listen(t, pair.B.Host, c, nettest.IPv4.Addr(pair.B, 100+i)))
				there = append(there, dgramtest.Dial(t, pair.A.Host, dgram.Config{Framed: c.Framed}, nettest.IPv4.Addr(pair.B, 100+i)))
			}
			p, buf := newPoller(t, here...), make([]byte, 8)
			for round := range 9 {
				e, peer := here[round%3], there[round%3]
				wantNoEvent(t, p)
				_, err := peer.Write([]byte{byte(round)})
				nettest.Check(t, err)
				wantEvent(t, p, dgram.Event{Endpoint: e, Readable: true})
				wantEvent(t, p, dgram.Event{Endpoint: e, Readable: true})
				n, from, err := e.ReadFromUDPAddrPort(buf)
				if n != 1 || buf[0] != byte(round) || err != nil {
					t.Fatalf("read %v and %v", buf[:n], err)
				}
				wantNoEvent(t, p)

				// Only the Poller's flush lets it leave.
				_, err = e.SendTo([]byte("reply"), from, dgram.More|dgram.TransmitComplete)
				nettest.Check(t, err)
				wantEvent(t, p, dgram.Event{Endpoint: e, Completions: true})
				dgramtest.Completions(t, e, 1)
				nettest.Read(t, peer)
			}
			if s := here[0].Stats(); s.Received != 3 || c.Path == dgram.PathXDP && s.KernelReceived > 0 {
				t.Errorf("stats are %+v", s)
			}

			nettest.Check(t, here[1].SetReadDeadline(time.Now().Add(time.Millisecond)))
			wantEvent(t, p, dgram.Event{Endpoint: here[1], Readable: true})
			nettest.Check(t, p.Remove(here[1]))
			wantNoEvent(t, p)
			nettest.Check(t, here[2].Abort())
			wantEvent(t, p, dgram.Event{Endpoint: here[2], Readable: true})
		})
	}
}

func TestPollerLeavesAnICMPErrorToTheRead(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	e := dgramtest.Dial(t, pair.A.Host, dgram.Config{}, nettest.IPv4.Addr(pair.B, 9))
	p := newPoller(t, e)
	wantNoEvent(t, p)
	_, err := e.Write([]byte("nobody listens"))
	nettest.Check(t, err)
	dgramtest.Completions(t, e, 1)
	wantEvent(t, p, dgram.Event{Endpoint: e, Readable: true})
	if _, err := e.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("Read gave %v", err)
	}
	wantNoEvent(t, p)
}

func TestReadyEndpointsTakeTurns(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	p, seen := newPoller(t), map[*dgram.Endpoint]int{}
	for i := range uint16(5) {
		e := dgramtest.Listen(t, pair.B.Host, dgram.Config{}, nettest.IPv4.Addr(pair.B, 100+i))
		nettest.Check(t, errors.Join(e.SetReadDeadline(time.Unix(1, 0)), p.Add(e)))
	}
	events := make([]dgram.Event, 2)
	for range 5 {
		n, err := p.Wait(t.Context(), events)
		nettest.Check(t, err)
		for _, event := range events[:n] {
			seen[event.Endpoint]++
		}
	}
	for _, n := range seen {
		if n != 2 {
			t.Fatalf("the endpoints came %v times", seen)
		}
	}
}

func TestPollerRefusesMisuse(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	e := dgramtest.Listen(t, pair.B.Host, dgram.Config{}, nettest.IPv4.Addr(pair.B, 9))
	p, other := newPoller(t, e), newPoller(t)
	want := func(err, want error) {
		t.Helper()
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	want(p.Add(nil), syscall.EINVAL)
	want(other.Add(e), syscall.EEXIST)
	want(other.Remove(e), syscall.ENOENT)
	_, err := p.Wait(t.Context(), nil)
	want(err, syscall.EINVAL)
	time.AfterFunc(time.Millisecond, func() { _ = p.Close() })
	_, err = p.Wait(t.Context(), make([]dgram.Event, 1))
	want(err, net.ErrClosed)
	want(p.Add(e), net.ErrClosed)
	want(other.Add(e), nil)
}
