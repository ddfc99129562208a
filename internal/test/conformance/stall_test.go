package conformance

import (
	"errors"
	"syscall"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
)

func TestDeviceThatTakesNothingFailsTheQueue(t *testing.T) {
	env, p := onVeth(t, dgram.PathXDP, nettest.IPv4)
	peer := env.Peer(t)
	e := dgramtest.Dial(t, p.A.Host, env.Config, nettest.AddrPort(peer.LocalAddr()))
	release := env.Faults.Clog(t)
	nettest.Until(t, "the send queue to fill", func() bool {
		_, err := e.Send(make([]byte, 1400), dgram.DontWait)
		return errors.Is(err, dgram.ErrAgain)
	})
	s := dgramtest.Settled(t, e)
	if s.Failed == 0 {
		t.Fatalf("stats are %+v, want failures", s)
	}
	for _, c := range dgramtest.Completions(t, e, int(s.Failed)) {
		if !errors.Is(c.Err, syscall.ETIMEDOUT) {
			t.Fatalf("got %+v, want ETIMEDOUT", c)
		}
	}
	release()
	for range s.Transmitted {
		nettest.Read(t, peer)
	}
	_, err := e.Send([]byte("later"), 0)
	nettest.Check(t, err)
	if got, _ := nettest.Read(t, peer); string(got) != "later" {
		t.Fatalf("%d bytes that were reported as failed have arrived", len(got))
	}
}
