package live

import (
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
	"github.com/xdpfab/xdpfab/xdp"
)

func listenAs(t *testing.T, l *testenv.Link, c dgram.Config, network string) *dgram.Endpoint {
	t.Helper()
	e := nettest.In(t, l.Host, func() (*dgram.Endpoint, error) { return on(c, l).Listen(t.Context(), network, ":9000") })
	t.Cleanup(func() { check(t, e.Abort()) })
	return e
}

func TestIPv4ListenerComesBeforeADualStackOne(t *testing.T) {
	p, c := nettest.Pair(t, testenv.Options{Queues: queues}), dgram.Config{ReusePort: true}
	both, only4 := listenAs(t, p.A, c, "udp"), listenAs(t, p.A, c, "udp4")
	for e, f := range map[*dgram.Endpoint]nettest.Family{both: v6, only4: v4} {
		for range 32 {
			sent := random(32)
			write(t, nettest.DialUDP(t, p.B.Host, f.Addr(p.A, port)), sent)
			expect(t, e, sent)
		}
		if s := e.Stats(); s.KernelReceived != 0 {
			t.Errorf("%v has the stats %+v", f, s)
		}
	}
}

func TestFlowKeepsItsWorkerBesideAConnectedWildcard(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{Queues: queues})
	dgramtest.Dial(t, p.A.Host, on(dgram.Config{ReusePort: true, LocalAddr: wildcard(v6)}, p.A), v6.Addr(p.B, 9))
	first := dgramtest.Listen(t, p.A.Host, on(dgram.Config{ReusePort: true}, p.A), wildcard(v6))
	es := workers(t, p.A, wildcard(v6), 0, 2)
	check(t, first.Connect(t.Context(), netip.AddrPortFrom(p.B.IPv6, 10)))
	for range 32 {
		c := nettest.DialUDP(t, p.B.Host, v6.Addr(p.A, port))
		if ring, kernel := servedBy(t, c, 32), servedBy(t, c, 3000); ring != kernel {
			t.Fatalf("worker %d has a flow, and worker %d got its fragmented datagram", ring, kernel)
		}
	}
	for _, e := range es {
		if s := e.Stats(); s.Received != 2*s.KernelReceived {
			t.Errorf("stats are %+v, want the rings to have had all that is not fragmented", s)
		}
	}
}

func TestListenersOnOneAddressAgreeOnTheFirewall(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	dgramtest.Listen(t, p.A.Host, dgram.Config{ReusePort: true}, at(p.A.IPv4))
	err := tryListen(t, p.A.Host, dgram.Config{ReusePort: true, Firewall: dgram.FirewallBypass}, at(p.A.IPv4))
	wantErr(t, err, unix.EINVAL)
	mentions(t, err.Error(), "Firewall")
}

func TestSuccessorDoesNotAttachInALoop(t *testing.T) {
	t.Parallel()
	p := nettest.Pair(t, testenv.Options{})
	queue := nettest.In(t, p.A.Host, func() (*xdp.UMEM, error) {
		return xdp.NewUMEM(xdp.UMEMConfig{Frames: 64, FrameSize: 2048, Fill: 64, Completion: 64})
	})
	defer queue.Close()
	check(t, queue.Bind(p.A.Index, 0, xdp.Mode{}))
	e := dgramtest.Listen(t, p.A.Host, on(dgram.Config{ReusePort: true}, p.A), at(p.A.IPv4))
	fellBack(t, e, "another process")
	check(t, p.A.SetMTU(1400)) // a change is no reason either
	for range 60 {
		if time.Sleep(moment); nettest.Attached(t, p.A) {
			t.Fatal("it has attached again")
		}
	}
}
