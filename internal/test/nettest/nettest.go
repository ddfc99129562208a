// Package nettest holds the helpers that the project's tests share. Each fails
// the test on an error and undoes its work in t.Cleanup. It imports nothing of
// the product but testenv, so every package can use it; endpoints are in dgramtest.
package nettest

import (
	"net/netip"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/testenv"
)

// Patience bounds every wait for something that should happen. It is long
// because a passing test never spends it, and a loaded machine is slow.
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
	if !eventually(cond) {
		t.Fatalf("waited %v for %s", Patience, what)
	}
}

func eventually(cond func() bool) bool {
	for end := time.Now().Add(Patience); !cond(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			return cond()
		}
	}
	return true
}

// Host returns a host with lo alone.
func Host(t testing.TB) *testenv.Host {
	t.Helper()
	h, err := testenv.NewHost()
	Check(t, err)
	t.Cleanup(func() { Check(t, h.Close()) })
	return h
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

// In returns what open returns inside h.
func In[T any](t testing.TB, h *testenv.Host, open func() (T, error)) (v T) {
	t.Helper()
	Check(t, h.Do(func() (err error) {
		v, err = open()
		return err
	}))
	return v
}

// Counters returns h's UDP counters.
func Counters(t testing.TB, h *testenv.Host) testenv.UDPCounters {
	t.Helper()
	c, err := h.UDPCounters()
	Check(t, err)
	return c
}

// Attached reports whether l has an XDP program.
func Attached(t testing.TB, l *testenv.Link) bool {
	t.Helper()
	dev, err := l.Host.Netlink().LinkByIndex(l.Index)
	Check(t, err)
	xdp := dev.Attrs().Xdp
	return xdp != nil && xdp.Attached
}

// Family is an IP version.
type Family int

// The two families.
const (
	IPv4 Family = 4
	IPv6 Family = 6
)

// EachFamily runs fn as a subtest for IPv4 and for IPv6.
func EachFamily(t *testing.T, fn func(*testing.T, Family)) {
	t.Helper()
	for _, f := range []Family{IPv4, IPv6} {
		t.Run(f.String(), func(t *testing.T) { fn(t, f) })
	}
}

func (f Family) String() string {
	if f == IPv4 {
		return "ipv4"
	}
	return "ipv6"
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
