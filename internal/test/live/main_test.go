package live

import (
	"errors"
	"flag"
	"math/rand/v2"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) {
	if job := os.Getenv(childVar); job != "" {
		os.Exit(childMain(job))
	}
	// The parallel tests wait for the kernel's timers, and need no core each.
	must(flag.Set("test.parallel", "16"))
	testenv.Main(m)
}

const (
	port = 9000
	// moment is spent in full where nothing should happen, and on each try of a poll.
	moment = 50 * time.Millisecond
)

var (
	fast  = dgram.Config{Path: dgram.PathXDP}
	check = nettest.Check
)

// eachMode runs fn on both paths, over both families.
func eachMode(t *testing.T, fn func(*testing.T, dgram.Config, nettest.Family)) {
	t.Helper()
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		nettest.EachFamily(t, func(t *testing.T, f nettest.Family) { fn(t, dgram.Config{Path: path}, f) })
	})
}

// pick returns the address of family f.
func pick(f nettest.Family, v4, v6 string) netip.Addr {
	if f == nettest.IPv4 {
		return netip.MustParseAddr(v4)
	}
	return netip.MustParseAddr(v6)
}

func at(a netip.Addr) netip.AddrPort { return netip.AddrPortFrom(a, port) }

func wildcard(f nettest.Family) netip.AddrPort { return at(pick(f, "0.0.0.0", "::")) }

// on is c with l as its interface.
func on(c dgram.Config, l *testenv.Link) dgram.Config {
	c.Interface = l.Name
	return c
}

// auto is PathAuto that names l, and so takes the rings at once.
func auto(l *testenv.Link) dgram.Config { return dgram.Config{Interface: l.Name} }

// random returns a payload that no other call returns, unless it is tiny.
func random(size int) []byte {
	p := make([]byte, size)
	for i := range p {
		p[i] = byte(rand.Uint32())
	}
	return p
}

func background(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return done
}

func await(t *testing.T, done <-chan error) error {
	t.Helper()
	select {
	case err := <-done:
		return err
	case <-time.After(nettest.Patience):
		t.Fatalf("a call is still blocked after %v", nettest.Patience)
		return nil
	}
}

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

// mentions fails unless text is one line that has every word.
func mentions(t *testing.T, text string, words ...string) {
	t.Helper()
	if strings.Contains(text, "\n") {
		t.Errorf("%q is more than a line", text)
	}
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q does not mention %q", text, word)
		}
	}
}
