package live

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// becomes follows WaitInfo until e is on path, for a reason that has words.
func becomes(t *testing.T, e *dgram.Endpoint, path dgram.Path, words ...string) dgram.Info {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), nettest.Patience)
	defer cancel()
	matches := func(info dgram.Info) bool {
		for _, word := range words {
			if !strings.Contains(info.Reason, word) {
				return false
			}
		}
		return info.Path == path
	}
	info := e.Info()
	for !matches(info) {
		next, err := e.WaitInfo(ctx, info)
		if err != nil || next == info {
			t.Fatalf("WaitInfo after %+v returned %+v and %v, want the path %v and a reason with %q", info, next, err, path, words)
		}
		info = next
	}
	if mentions(t, info.Reason); path == dgram.PathKernel && info.Reason == "" {
		t.Errorf("%+v gives no reason", info)
	}
	return info
}

// eachFastPath runs fn for PathAuto and for PathXDP, which stays open too. The first
// needs an interface to take the rings at once.
func eachFastPath(t *testing.T, fn func(*testing.T, dgram.Config)) {
	t.Helper()
	for _, path := range []dgram.Path{dgram.PathAuto, dgram.PathXDP} {
		t.Run(path.String(), func(t *testing.T) { fn(t, dgram.Config{Path: path}) })
	}
}

func TestInfoSaysThatSourcesAreLeftToTheKernel(t *testing.T) {
	eachFastPath(t, func(t *testing.T, c dgram.Config) {
		p := nettest.Pair(t, testenv.Options{})
		e := dgramtest.Listen(t, p.A.Host, on(c, p.A), at(p.A.IPv4))
		peer := nettest.DialUDP(t, p.B.Host, at(p.A.IPv4))
		receivesBy(t, byXDP, e, peer)

		undo := nettest.FilterSources(t, p.A.Host)
		becomes(t, e, dgram.PathKernel, "rp_filter")
		receivesBy(t, byKernel, e, peer)
		sendsBy(t, byXDP, e, nettest.AddrPort(peer.LocalAddr()), peer)
		if all := e.Attachments(); len(all) != 1 || all[0].Interface != p.A.Name {
			t.Errorf("the attachments are %+v, want the rings on %s", all, p.A.Name)
		}

		undo()
		becomes(t, e, dgram.PathXDP)
		receivesBy(t, byXDP, e, peer)
	})
}

func TestInfoOfIPv6EndpointIgnoresReversePathFilter(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	e4, e6 := dgramtest.Listen(t, p.A.Host, fast, at(p.A.IPv4)), dgramtest.Listen(t, p.A.Host, fast, at(p.A.IPv6))
	nettest.FilterSources(t, p.A.Host)
	becomes(t, e4, dgram.PathKernel, "rp_filter")
	receivesBy(t, byXDP, e6, nettest.DialUDP(t, p.B.Host, at(p.A.IPv6)))
	if info := e6.Info(); info.Path != dgram.PathXDP {
		t.Errorf("info is %+v", info)
	}
}

func TestInfoSaysThatTheCarrierIsLost(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	e, sink := connected(t, fast, v4, p.A, p.B)
	check(t, p.B.Down())
	becomes(t, e, dgram.PathKernel, p.A.Name)
	check(t, p.B.Up())
	becomes(t, e, dgram.PathXDP)
	sendsBy(t, byXDP, e, at(p.B.IPv4), sink)
}

func TestWaitInfoEnds(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := nettest.Pair(t, testenv.Options{})
		e := dgramtest.Listen(t, p.A.Host, dgram.Config{Path: path}, at(p.A.IPv4))
		info, err := e.WaitInfo(t.Context(), dgram.Info{})
		if err != nil || info != e.Info() {
			t.Fatalf("got %+v and %v, want %+v at once", info, err, e.Info())
		}
		wait := func(ctx context.Context) <-chan error {
			return background(func() error { _, err := e.WaitInfo(ctx, info); return err })
		}
		ctx, cancel := context.WithTimeout(t.Context(), moment)
		defer cancel()
		forever := wait(t.Context())
		wantErr(t, await(t, wait(ctx)), context.DeadlineExceeded)
		check(t, e.Close())
		wantErr(t, await(t, forever), net.ErrClosed)
	})
}
