package compat

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/release"
	"github.com/xdpfab/xdpfab/testenv"
)

// A meeting has a program that listens at addr in host B, and one that calls it
// from host A.
type meeting struct {
	*testenv.Pair
	listener, caller string
	addr             netip.AddrPort
	oldListens       bool
}

// bothWays builds a program from the first release and from today's tree, and runs
// fn with each of them as the listener.
func bothWays(t *testing.T, build func(release.Tree) string, fn func(*testing.T, meeting)) {
	old, today := build(release.Checkout(t, release.First)), build(release.Current(t))
	for name, m := range map[string]meeting{"old listens": {listener: old, caller: today, oldListens: true}, "old calls": {listener: today, caller: old}} {
		t.Run(name, func(t *testing.T) {
			nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
				m.Pair = nettest.Pair(t, testenv.Options{})
				m.addr = f.Addr(m.B, 5301)
				fn(t, m)
			})
		})
	}
}

func TestFramedPeers(t *testing.T) {
	// Four of every seven messages ask for a confirmation.
	const count, confirmed = 70, "confirmed 40\n"
	messages := func(role string) string {
		var b strings.Builder
		for i := range count {
			fmt.Fprintf(&b, "%d: %s %d\n", i+1, role, i)
		}
		return b.String()
	}
	build := func(tree release.Tree) string { return tree.Program(t, "testdata/framedpeer/main.go") }
	bothWays(t, build, func(t *testing.T, m meeting) {
		listener := start(t, m.B.Host, m.listener, fmt.Sprintf("listen %v %d", m.addr, count)).await("listening on")
		caller := start(t, m.A.Host, m.caller, fmt.Sprintf("dial %v %d", m.addr, count))
		// The first messages may take the kernel's path, and the next ones overtake them.
		wantLines(t, "the caller", caller.output(), confirmed+messages("listen"))
		wantLines(t, "the listener", listener.output(), messages("dial")+confirmed)
	})
}

// wantLines compares the lines in any order.
func wantLines(t *testing.T, who string, got []byte, want string) {
	t.Helper()
	if !slices.Equal(slices.Sorted(strings.Lines(string(got))), slices.Sorted(strings.Lines(want))) {
		t.Errorf("%s printed\n%s\nwant\n%s", who, got, want)
	}
}

// perfResult has its own JSON names, so that a renamed field fails the test.
type perfResult struct {
	Transport string  `json:"transport"`
	Sent      uint64  `json:"sent"`
	Received  uint64  `json:"received"`
	Lost      uint64  `json:"lost"`
	PPS       float64 `json:"pps"`
	P50       float64 `json:"p50_us"`
}

func TestPerfPeers(t *testing.T) {
	transports := []string{"xdp", "packed", "udp"}
	bothWays(t, func(tree release.Tree) string { return tree.Tool(t) }, func(t *testing.T, m meeting) {
		listener := start(t, m.B.Host, m.listener, "perf --listen :5301").await("listening on")
		measure := func(flags string) []perfResult {
			t.Helper()
			args := fmt.Sprintf("perf --json --connect %v --transport %s --duration 100ms %s", m.addr, strings.Join(transports, ","), flags)
			var summary struct {
				Results []perfResult `json:"results"`
			}
			nettest.Check(t, json.Unmarshal(start(t, m.A.Host, m.caller, args).output(), &summary))
			if len(summary.Results) != len(transports) {
				t.Fatalf("%s: the results are %+v", flags, summary.Results)
			}
			for i, r := range summary.Results {
				if r.Transport != transports[i] || r.Received == 0 || r.Received+r.Lost != r.Sent || r.Lost > r.Received {
					t.Errorf("%s: the result is %+v", flags, r)
				}
			}
			return summary.Results
		}
		if m.oldListens {
			checkRecentFeatures(t, m)
		}
		for _, r := range measure("--test rate --rate 2k") {
			if listener.await(fmt.Sprintf("received %d in", r.Received)); r.PPS <= 0 {
				t.Errorf("no rate in %+v", r)
			}
		}
		for _, r := range measure("--test latency") {
			if r.P50 <= 0 {
				t.Errorf("no round trip in %+v", r)
			}
		}
		nettest.Check(t, listener.Process.Signal(os.Interrupt))
		listener.output()
	})
}

// checkRecentFeatures asks a listener of the first release for what it lacks.
func checkRecentFeatures(t *testing.T, m meeting) {
	for flags, lacks := range map[string]string{"--reverse": "--reverse", "--size 64-128": "mixed sizes", "--transport xdp-poll": "the transport xdp-poll"} {
		p := start(t, m.A.Host, m.caller, fmt.Sprintf("perf --connect %v --rate 1k %s", m.addr, flags))
		if err := p.await("older release, which lacks " + lacks).Wait(); err == nil {
			t.Errorf("%s succeeded", flags)
		}
	}
}
