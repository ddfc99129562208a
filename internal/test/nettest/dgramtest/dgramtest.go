// Package dgramtest opens endpoints inside test hosts. It stands apart from
// nettest so that the packages below dgram can use that one.
package dgramtest

import (
	"context"
	"net/netip"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// Dial returns an endpoint in h that is connected to peer. Cleanup aborts it.
func Dial(t testing.TB, h *testenv.Host, c dgram.Config, peer netip.AddrPort) *dgram.Endpoint {
	t.Helper()
	return open(t, h, c.Dial, peer)
}

// Listen returns an endpoint in h that is bound to addr. Cleanup aborts it.
func Listen(t testing.TB, h *testenv.Host, c dgram.Config, addr netip.AddrPort) *dgram.Endpoint {
	t.Helper()
	return open(t, h, c.Listen, addr)
}

func open(t testing.TB, h *testenv.Host, how func(context.Context, string, string) (*dgram.Endpoint, error), addr netip.AddrPort) *dgram.Endpoint {
	t.Helper()
	e := nettest.In(t, h, func() (*dgram.Endpoint, error) { return how(t.Context(), "udp", addr.String()) })
	t.Cleanup(func() { _ = e.Abort() }) // the test may have closed it
	return e
}

// EachPath runs fn as a subtest for PathXDP and for PathKernel.
func EachPath(t *testing.T, fn func(*testing.T, dgram.Path)) {
	t.Helper()
	for _, p := range []dgram.Path{dgram.PathXDP, dgram.PathKernel} {
		t.Run(p.String(), func(t *testing.T) { fn(t, p) })
	}
}

// Completions waits for exactly n completions, within nettest.Patience.
// Like WaitCompletions, it flushes.
func Completions(t testing.TB, e *dgram.Endpoint, n int) []dgram.Completion {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), nettest.Patience)
	defer cancel()
	buf := make([]dgram.Completion, n)
	for got := 0; got < n; {
		more, err := e.WaitCompletions(ctx, buf[got:])
		if err != nil {
			t.Fatalf("after %d of %d completions: %v; stats %+v", got, n, err, e.Stats())
		}
		got += more
	}
	return buf
}

// Settled waits until every accepted datagram has its outcome, and returns the
// counters. It does not flush.
func Settled(t testing.TB, e *dgram.Endpoint) (s dgram.Stats) {
	t.Helper()
	nettest.Until(t, "Accepted to equal Transmitted + Failed + Unconfirmed", func() bool {
		s = e.Stats()
		return s.Accepted == s.Transmitted+s.Failed+s.Unconfirmed
	})
	return s
}
