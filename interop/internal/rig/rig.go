// Package rig sets up hosts, kernel sockets and endpoints for this module's tests,
// from xdpfab's public packages alone. Each helper fails the test on an error, and
// undoes its work in t.Cleanup.
package rig

import (
	"net/netip"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/testenv"
)

// Patience bounds every wait. A passing test never spends it.
const Patience = 20 * time.Second

// Check fails the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Until waits for cond, and fails the test after Patience.
func Until(t testing.TB, what string, cond func() bool) {
	t.Helper()
	for start := time.Now(); !cond(); time.Sleep(time.Millisecond) {
		if time.Since(start) > Patience {
			t.Fatalf("waited %v for %s", Patience, what)
		}
	}
}

// Pair returns two hosts on a veth pair.
func Pair(t testing.TB, o testenv.Options) *testenv.Pair {
	t.Helper()
	p, err := testenv.NewPair(o)
	Check(t, err)
	t.Cleanup(func() { Check(t, p.Close()) })
	return p
}

// Routed returns two hosts with a router between them.
func Routed(t testing.TB, o testenv.Options) *testenv.Routed {
	t.Helper()
	r, err := testenv.NewRouted(o)
	Check(t, err)
	t.Cleanup(func() { Check(t, r.Close()) })
	return r
}

// Counters returns h's UDP counters.
func Counters(t testing.TB, h *testenv.Host) testenv.UDPCounters {
	t.Helper()
	c, err := h.UDPCounters()
	Check(t, err)
	return c
}

// Family is an IP version.
type Family string

// The two families.
const (
	IPv4 Family = "ipv4"
	IPv6 Family = "ipv6"
)

// EachFamily runs fn as a subtest for IPv4 and for IPv6.
func EachFamily(t *testing.T, fn func(*testing.T, Family)) {
	for _, f := range []Family{IPv4, IPv6} {
		t.Run(string(f), func(t *testing.T) { fn(t, f) })
	}
}

// Addr returns l's address of this family, with a port.
func (f Family) Addr(l *testenv.Link, port uint16) netip.AddrPort {
	if f == IPv4 {
		return netip.AddrPortFrom(l.IPv4, port)
	}
	return netip.AddrPortFrom(l.IPv6, port)
}

// MaxPayload is the largest UDP payload that fits mtu.
func (f Family) MaxPayload(mtu int) int {
	if f == IPv4 {
		return mtu - 20 - 8
	}
	return mtu - 40 - 8
}
