package earning

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

const busy = 20_000 // datagrams a second

func wantReason(t *testing.T, e *dgram.Endpoint, words string) {
	t.Helper()
	nettest.Until(t, "Reason to have "+words, func() bool { return strings.Contains(e.Info().Reason, words) })
}

func TestABusyWildcardAmongQuietEndpointsEarnsTheRingsAndLetsGo(t *testing.T) {
	nettest.NoLeaks(t)
	p := nettest.Pair(t, testenv.Options{})
	echo := nettest.Echo(t, p.A.Host, nettest.IPv4.Addr(p.A, 7))
	var quiet []*dgram.Endpoint
	for range 40 {
		e := dgramtest.Dial(t, p.B.Host, dgram.Config{}, echo)
		roundTrip(t, e)
		quiet = append(quiet, e)
	}
	s := listen(t, p, dgram.Config{}, netip.IPv6Unspecified(), nettest.IPv4.Addr(p.B, 9))
	for range 2 {
		if info := s.e.Info(); nettest.Attached(t, p.B) || info.Path != dgram.PathKernel || !strings.Contains(info.Reason, "datagrams a second") {
			t.Fatalf("without traffic there is a program, or Info is wrong: %+v", info)
		}
		s.start(busy)
		s.awaitRings()
		if info := s.e.Info(); info.Path != dgram.PathXDP || info.Interface != p.B.Name {
			t.Errorf("on the rings, Info is %+v", info)
		}
		for _, e := range quiet {
			roundTrip(t, e)
			if e.Info().Path != dgram.PathKernel {
				t.Fatalf("a quiet endpoint has %+v", e.Info())
			}
		}
		s.finish()
		// A trickle earns nothing, and must not be lost when the program goes.
		s.start(500)
		nettest.Until(t, "the program to go", func() bool { return !nettest.Attached(t, p.B) })
		s.finish()
	}
}

func roundTrip(t *testing.T, e *dgram.Endpoint) {
	t.Helper()
	nettest.Check(t, e.SetDeadline(time.Now().Add(nettest.Patience)))
	_, err := e.Write([]byte("ping"))
	nettest.Check(t, err)
	buf := make([]byte, 8)
	if n, err := e.Read(buf); err != nil || string(buf[:n]) != "ping" {
		t.Fatalf("the answer is %q, and the error %v", buf[:n], err)
	}
}

func TestRoundTripsEarnTheRings(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		e := dgramtest.Dial(t, p.A.Host, dgram.Config{}, nettest.Echo(t, p.B.Host, f.Addr(p.B, 7)))
		nettest.Until(t, "the rings to carry both ways", func() bool {
			for range 2000 {
				roundTrip(t, e)
			}
			s := e.Stats()
			return s.Transmitted > s.KernelSent && s.Received > s.KernelReceived
		})
	})
}

func TestSendsWithMoreEarnTheRingAndArrive(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	to := nettest.IPv4.Addr(p.B, 9)
	sink := nettest.ListenUDP(t, p.B.Host, to)
	nettest.Check(t, sink.SetReadDeadline(time.Now().Add(2*nettest.Patience)))
	e, buf := dgramtest.Dial(t, p.A.Host, dgram.Config{}, to), make([]byte, window)
	nettest.Until(t, "the ring to send", func() bool {
		for range 10 {
			for size := range window { // no two alike, as GSO would take those
				_, err := e.Send(buf[:size], dgram.More)
				nettest.Check(t, err)
			}
			e.Flush()
			for range window {
				_, err := sink.Read(buf)
				nettest.Check(t, err)
			}
		}
		s := e.Stats()
		return s.Transmitted > s.KernelSent+10*window
	})
}

func TestAWildcardAttachesOnlyWhereItsTrafficIs(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	otherA, otherB, err := testenv.Join(p.A.Host, p.B.Host, 7, testenv.Options{})
	nettest.Check(t, err)
	s := listen(t, &testenv.Pair{A: otherA, B: otherB}, dgram.Config{}, netip.IPv6Unspecified(), nettest.IPv6.Addr(otherB, 9))
	s.start(busy)
	s.awaitRings()
	s.finish()
	if nettest.Attached(t, p.B) || s.e.Info().Interface != otherB.Name {
		t.Errorf("the other interface has a program, or Info is wrong: %+v", s.e.Info())
	}
}

func TestEarnedRingsGoToAnEndpointThatNamesTheInterface(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	first := listen(t, p, dgram.Config{Endpoints: 1}, p.B.IPv4, nettest.IPv4.Addr(p.B, 9))
	first.start(busy)
	first.awaitRings()
	second := listen(t, p, dgram.Config{Interface: p.B.Name}, p.B.IPv4, nettest.IPv4.Addr(p.B, 10))
	second.start(busy)
	second.awaitRings()
	first.awaitSocket()
	wantReason(t, first.e, "Config.Endpoints")
	second.finish()
	nettest.Check(t, second.e.Close())
	first.awaitRings()
	first.finish()
}
