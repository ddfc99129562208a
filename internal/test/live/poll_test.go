package live

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// A carrier is what moves a datagram, as Stats tells it.
type carrier string

const (
	byXDP    carrier = "AF_XDP"
	byKernel carrier = "the kernel"
)

// usual is the carrier of ordinary traffic under c.
func usual(c dgram.Config) carrier {
	if c.Path == dgram.PathKernel {
		return byKernel
	}
	return byXDP
}

// sendsBy waits until what e sends to to reaches sink, and leaves by want.
func sendsBy(t *testing.T, want carrier, e *dgram.Endpoint, to netip.AddrPort, sink net.PacketConn) {
	t.Helper()
	poll(t, func() error {
		before, p := dgramtest.Settled(t, e), random(32)
		if _, err := e.SendTo(p, to, 0); err != nil {
			return err
		}
		arrived := shows(t, sink, p)
		if after := dgramtest.Settled(t, e); !arrived || (after.KernelSent > before.KernelSent) != (want == byKernel) {
			return fmt.Errorf("no datagram reaches %v by %s: arrived %v, %+v, %+v", to, want, arrived, e.Info(), after)
		}
		return nil
	})
}

// receivesBy waits until what source writes reaches e by want.
func receivesBy(t *testing.T, want carrier, e *dgram.Endpoint, source net.Conn) {
	t.Helper()
	poll(t, func() error {
		before, p := e.Stats(), random(32)
		if _, err := source.Write(p); err != nil {
			return err
		}
		arrived := shows(t, e, p)
		if after := e.Stats(); !arrived || (after.KernelReceived > before.KernelReceived) != (want == byKernel) {
			return fmt.Errorf("no datagram comes in by %s: arrived %v, %+v, %+v", want, arrived, e.Info(), after)
		}
		return nil
	})
}

// poll is nettest.Until for a condition that can say what is wrong.
func poll(t *testing.T, try func() error) {
	t.Helper()
	for end := time.Now().Add(nettest.Patience); ; time.Sleep(time.Millisecond) {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(end) {
			t.Fatalf("after %v: %v", nettest.Patience, err)
		}
	}
}

// connected returns an endpoint at a whose datagrams reach the returned kernel
// socket at b in the usual way.
func connected(t *testing.T, c dgram.Config, f nettest.Family, a, b *testenv.Link) (*dgram.Endpoint, *net.UDPConn) {
	t.Helper()
	sink := nettest.ListenUDP(t, b.Host, f.Addr(b, port))
	e := dgramtest.Dial(t, a.Host, c, f.Addr(b, port))
	sendsBy(t, usual(c), e, f.Addr(b, port), sink)
	return e, sink
}

// outcome sends p and returns its refusal, or else what became of it.
func outcome(t *testing.T, e *dgram.Endpoint, p []byte, to netip.AddrPort) error {
	t.Helper()
	seq, err := e.SendTo(p, to, dgram.TransmitComplete)
	for err == nil {
		if c := dgramtest.Completions(t, e, 1)[0]; c.Seq == seq {
			return c.Err
		}
	}
	return err
}

// failsWith waits until e's sends to to are refused or completed with want.
func failsWith(t *testing.T, want error, e *dgram.Endpoint, to netip.AddrPort) {
	t.Helper()
	poll(t, func() error {
		if err := outcome(t, e, random(32), to); !errors.Is(err, want) {
			return fmt.Errorf("a send ends in %q, want: %w", fmt.Sprint(err), want)
		}
		return nil
	})
}
