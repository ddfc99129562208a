package live

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// The model calls one method at a time. Here all run at once, while the link
// flaps or goes, and until the endpoint is closed under them.
func TestEveryCallAtOnce(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		nettest.NoLeaks(t)
		c.Endpoints, c.RxRing = 1, 64
		for round := range 6 {
			p := nettest.Pair(t, testenv.Options{Queues: 2})
			to := nettest.Echo(t, p.B.Host, f.Addr(p.B, port))
			e := dgramtest.Listen(t, p.A.Host, on(c, p.A), wildcard(f))
			data, buf := random(64), make([]dgram.Completion, 64)
			var loops []<-chan error
			for _, call := range []func() error{
				func() error { _, err := e.SendTo(data, to, dgram.More|dgram.TransmitComplete); return err },
				func() error { _, err := e.WriteToUDPAddrPort(data, to); return err },
				func() error { _, err := e.Recv(func(dgram.Message) { e.Flush() }); return err },
				func() error { return readOne(e) },
				func() error { _, err := e.WaitCompletions(t.Context(), buf); return err },
				func() error { return e.Connect(t.Context(), to) },
				func() error {
					return errors.Join(e.JoinGroup(group(f).Addr(), p.A.Name), e.LeaveGroup(group(f).Addr(), ""))
				},
				func() error { e.Info(); e.Stats(); return e.SetDeadline(time.Now().Add(time.Millisecond)) },
			} {
				loops = append(loops, background(func() error {
					for !errors.Is(call(), net.ErrClosed) {
						time.Sleep(50 * time.Microsecond)
					}
					return nil
				}))
			}
			nettest.Until(t, "some echoes", func() bool { return e.Stats().Received > 20 })
			check(t, errors.Join(p.A.Down(), p.A.Up()))
			fault := background([]func() error{p.A.Delete, p.B.Down, p.A.Down}[round%3])
			time.Sleep(time.Duration(round/3) * moment)
			closed, aborted := background(e.Close), background(e.Abort)
			if a, b := await(t, closed), await(t, aborted); errors.Is(a, net.ErrClosed) == errors.Is(b, net.ErrClosed) {
				t.Fatalf("Close returned %v and Abort %v, want one to be the first", a, b)
			}
			for _, done := range append(loops, fault) {
				check(t, await(t, done))
			}
			if s := e.Stats(); s.Accepted != s.Transmitted+s.Failed+s.Unconfirmed {
				t.Fatalf("a datagram has no outcome: %+v", s)
			}
		}
	})
}
