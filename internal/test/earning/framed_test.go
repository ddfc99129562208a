package earning

import (
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestAFramedReusePortListenerEarnsTheRingsAndKeepsItsPeer(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	at := nettest.IPv4.Addr(p.B, 9)
	open := func() *dgram.Listener {
		l := nettest.In(t, p.B.Host, func() (*dgram.Listener, error) {
			return dgram.Config{ReusePort: true}.ListenFramed(t.Context(), "udp", at.String())
		})
		t.Cleanup(func() { nettest.Check(t, l.Close()) })
		return l
	}
	first := open()
	client := dgramtest.Dial(t, p.A.Host, dgram.Config{Path: dgram.PathKernel, Framed: true}, at)
	e, err := first.AcceptEndpoint(t.Context())
	nettest.Check(t, err)
	t.Cleanup(func() { nettest.Check(t, e.Abort()) })
	nettest.Check(t, e.SetReadDeadline(time.Now().Add(nettest.Patience)))
	n := &numbered{t: t, sender: client, e: e}
	burstIsByRings := func() bool {
		before := first.Stats()
		n.send(100)
		n.want(100)
		after := first.Stats()
		return after.Received-before.Received > after.KernelReceived-before.KernelReceived
	}
	nettest.Until(t, "the rings", burstIsByRings)
	open()
	for range 10 {
		burstIsByRings()
	}
}
