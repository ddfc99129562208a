package testenv_test

import (
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// ping fails unless a single datagram comes back: nothing may be lost to a link
// that is not ready yet.
func ping(t *testing.T, from *testenv.Link, echo netip.AddrPort) {
	t.Helper()
	c := nettest.DialUDP(t, from.Host, echo)
	_, err := c.Write([]byte("ping"))
	nettest.Check(t, err)
	if got, _ := nettest.Read(t, c); string(got) != "ping" {
		t.Fatalf("echo is %q", got)
	}
}

func TestPairCarriesAndCounts(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		nettest.NoLeaks(t)
		p := nettest.Pair(t, testenv.Options{})
		tap := nettest.NewTap(t, p.B)
		ping(t, p.A, nettest.Echo(t, p.B.Host, f.Addr(p.B, 0)))
		if got, want := nettest.Counters(t, p.A.Host), (testenv.UDPCounters{InDatagrams: 1, OutDatagrams: 1}); got != want {
			t.Errorf("counters are %+v, want %+v", got, want)
		}
		if seen := tap.UDP(); len(seen) != 1 || string(seen[0].TransportLayer().LayerPayload()) != "ping" {
			t.Errorf("the tap saw %v", seen)
		}
	})
}

func TestOptionsShapeBothEnds(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{Queues: 3, MTU: 2000})
	for _, l := range []*testenv.Link{p.A, p.B} {
		dev, err := l.Host.Netlink().LinkByName(l.Name)
		nettest.Check(t, err)
		if a := dev.Attrs(); a.MTU != 2000 || a.NumRxQueues != 3 || a.NumTxQueues != 3 || a.Index != l.Index {
			t.Errorf("%v has %+v", l.IPv4, a)
		}
	}
}

func TestRoutedSurvivesLinkDown(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		r := nettest.Routed(t, testenv.Options{})
		echo := nettest.Echo(t, r.B.Host, f.Addr(r.B, 0))
		ping(t, r.A, echo)
		for _, l := range []*testenv.Link{r.A, r.RouterA, r.RouterB, r.B} {
			nettest.Check(t, l.Down())
			if dev := nettest.In(t, l.Host, func() (*net.Interface, error) { return net.InterfaceByName(l.Name) }); dev.Flags&net.FlagUp != 0 {
				t.Fatalf("%v is still up", l.IPv4)
			}
			nettest.Check(t, l.Up())
			ping(t, r.A, echo)
		}
	})
}

func TestLoss(t *testing.T) {
	const sent = 2000
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		r := nettest.Routed(t, testenv.Options{})
		ping(t, r.A, nettest.Echo(t, r.B.Host, f.Addr(r.B, 0)))
		// The bounds of the middle case are seven standard deviations wide.
		for _, c := range []struct {
			share    float64
			min, max int
		}{{1, 0, 0}, {0.25, 1360, 1640}, {0, sent, sent}} {
			nettest.Check(t, r.SetLoss(c.share))
			for _, way := range [][2]*testenv.Link{{r.A, r.B}, {r.B, r.A}} {
				sink := nettest.ListenUDP(t, way[1].Host, f.Addr(way[1], 0))
				source := nettest.DialUDP(t, way[0].Host, nettest.AddrPort(sink.LocalAddr()))
				for range sent {
					_, err := source.Write([]byte{1})
					nettest.Check(t, err)
				}
				if got := drain(t, sink); got < c.min || got > c.max {
					t.Errorf("loss %v from %v: %d of %d arrived", c.share, way[0].IPv4, got, sent)
				}
			}
		}
	})
}

func drain(t *testing.T, c *net.UDPConn) (n int) {
	t.Helper()
	for buf := make([]byte, 1); ; n++ {
		nettest.Check(t, c.SetReadDeadline(time.Now().Add(250*time.Millisecond)))
		if _, err := c.Read(buf); err != nil {
			return n
		}
	}
}

func TestFeatures(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	for name, initial := range map[string]bool{"rx-gro": false, "tx-udp-segmentation": true} {
		for _, want := range []bool{initial, !initial} {
			if on, err := p.A.Feature(name); err != nil || on != want {
				t.Errorf("%s is %v (%v), want %v", name, on, err, want)
			}
			nettest.Check(t, p.A.SetFeature(name, !want))
		}
	}
	for _, name := range []string{"", "no-such-offload", "rx-lro"} {
		if p.A.SetFeature(name, true) == nil {
			t.Errorf("turned on %q", name)
		}
	}
}

func TestLinkFaults(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	sink := nettest.ListenUDP(t, p.B.Host, nettest.IPv4.Addr(p.B, 0))
	source := nettest.DialUDP(t, p.A.Host, nettest.AddrPort(sink.LocalAddr()))
	arrives := func(size int) bool {
		_, err := source.Write(make([]byte, size))
		return err == nil && drain(t, sink) == 1
	}

	nettest.Check(t, p.B.SetMTU(1280))
	if limit := nettest.IPv4.MaxPayload(1280) + 4; !arrives(limit) || arrives(limit+1) {
		t.Errorf("the largest payload to arrive is not %d", limit)
	}

	mac := net.HardwareAddr{2, 0, 0, 0, 0, 1}
	nettest.Check(t, p.B.SetMAC(mac))
	if got, err := p.B.MAC(); err != nil || got.String() != mac.String() || arrives(1) {
		t.Errorf("the MAC is %v (%v), or frames for the old one still arrive", got, err)
	}

	nettest.Check(t, p.B.Delete())
	if _, err := p.A.MAC(); err == nil {
		t.Error("the other end outlives Delete")
	}
}

func TestBadInputIsRefused(t *testing.T) {
	nettest.NoLeaks(t)
	p := nettest.Pair(t, testenv.Options{})
	_, lowMTU := testenv.NewPair(testenv.Options{MTU: 1000})
	_, queues := testenv.NewRouted(testenv.Options{Queues: -1})
	_, _, sameHost := testenv.Join(p.A.Host, p.A.Host, 1, testenv.Options{})
	_, _, subnetTaken := testenv.Join(p.A.Host, p.B.Host, 0, testenv.Options{})
	for says, err := range map[string]error{
		"use 1280 or more": lowMTU, "use 1 or more": queues, "pass two hosts": sameHost, "exists": subnetTaken,
		"from 0 to 1": p.A.SetLoss(5), "no such file": p.A.Host.Sysctl("ipv4/nosuch", "1"),
	} {
		if err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want an error that says %q", err, says)
		}
	}
}
