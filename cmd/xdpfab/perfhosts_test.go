package main

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/testenv"
)

func perfListener(t *testing.T, h *testenv.Host) *process {
	t.Helper()
	return xdpfab(t, perfArgs("--listen :5301")...).in(h).awaits("listening on")
}

// The kernel's own counters say which path each name took, and how much.
func TestPerfBetweenHosts(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		pair := nettest.Pair(t, testenv.Options{Queues: 2})
		listener := perfListener(t, pair.B.Host)
		for _, name := range []string{"xdp", "mmsg"} {
			before := nettest.Counters(t, pair.B.Host).InDatagrams
			line := fmt.Sprintf("--json --connect %v --transport %s --flows 2 --rate 2k --duration 300ms", f.Addr(pair.B, 5301), name)
			r := perfSummary(tool(t, pair.A.Host, exit.OK, perfArgs(line)...), 1).Results[0]
			perfSound(t, r)
			listener.awaits(fmt.Sprintf("received %d in", r.Received))

			const greetings = 100
			var want uint64
			if name != "xdp" {
				want = r.Received
			}
			if got := nettest.Counters(t, pair.B.Host).InDatagrams - before; got < want || got > want+greetings {
				t.Errorf("%s: received %d, and the kernel delivered %d", name, r.Received, got)
			}
		}
		line := fmt.Sprintf("--json --connect %v --transport xdp,packed --duration 50ms --test latency", f.Addr(pair.B, 0).Addr())
		for _, r := range perfSummary(tool(t, pair.A.Host, exit.OK, perfArgs(line)...), 2).Results {
			perfSound(t, r)
		}
		listener.interrupt().exits(exit.OK)
		if nettest.Attached(t, pair.A) || nettest.Attached(t, pair.B) {
			t.Error("a program is still attached")
		}
	})
}

func TestPerfCountsLossAtTheReceiver(t *testing.T) {
	routed := nettest.Routed(t, testenv.Options{})
	nettest.Check(t, routed.RouterA.SetLoss(0.3))
	perfListener(t, routed.B.Host)
	line := fmt.Sprintf("--json --connect %v --rate 2k --duration 1.5s", routed.B.IPv4)
	r := perfSummary(tool(t, routed.A.Host, exit.OK, perfArgs(line)...), 1).Results[0]
	if r.Loss < 0.2 || r.Loss > 0.4 || len(r.Intervals) == 0 || r.Intervals[0].Lost == 0 {
		t.Errorf("a router dropped 30 %%, and perf counted %d of %d, with the seconds %+v", r.Lost, r.Sent, r.Intervals)
	}
}

func TestPerfListenerOutlivesItsClients(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	listener := perfListener(t, pair.B.Host)
	client := func(flags string) *process {
		return xdpfab(t, perfArgs(fmt.Sprintf("--connect %v --transport udp --rate 1k %s", pair.B.IPv4, flags))...).in(pair.A.Host)
	}

	first := client("--json --duration 1m")
	listener.awaits("messages/s")
	perfOneLine(client("").exits(exit.Failure), "busy with another client")
	s := perfSummary(first.interrupt().exits(exit.OK), 1)
	if perfSound(t, s.Results[0]); !s.Interrupted {
		t.Error("the summary does not say that it was interrupted")
	}

	nettest.Check(t, client("--duration 1m").awaits("messages/s").Process.Kill())

	last := client("--duration 1m --size 100").awaits("messages/s")
	listener.interrupt().exits(exit.OK)
	perfFits(last.exits(exit.Failure))
	perfFits(listener)
}

func TestPerfNeverCallsTheKernelPathXDP(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	perfListener(t, pair.B.Host)
	args := perfArgs(fmt.Sprintf("--connect %v --duration 50ms --rate 1k", pair.B.IPv4))
	perfOneLine(xdpfab(t, args...).asNobody().in(pair.A.Host).exits(exit.Failure), "CAP_")
	perfOneLine(tool(t, pair.A.Host, exit.Failure, append(args, "--size", "2000")...), "does not fit")
	xdpfab(t, append(args, "--transport", "kernel")...).asNobody().in(pair.A.Host).exits(exit.OK).said("kernel path")
}

// The kernel's counters say which way the datagrams went.
func TestPerfReverses(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		pair := nettest.Pair(t, testenv.Options{})
		listener := xdpfab(t, perfArgs("-s -p 6000")...).in(pair.B.Host).awaits("listening on")
		line := fmt.Sprintf("-J -c %v -p 6000 -R -P 2 --transport udp,xdp,packed --size 64-1200 --rate 2k -t 0.2", f.Addr(pair.B, 0).Addr())
		results := perfSummary(tool(t, pair.A.Host, exit.OK, perfArgs(line)...), 3).Results
		for _, r := range results {
			if perfSound(t, r); !r.Reverse || r.Sent > 400 || r.Jitter <= 0 {
				t.Errorf("%s: %+v with %+v", r.Transport, r, *r.Throughput)
			}
			listener.awaits(fmt.Sprintf("sent %d in", r.Sent))
		}
		if in, out := nettest.Counters(t, pair.A.Host).InDatagrams, nettest.Counters(t, pair.B.Host).OutDatagrams; min(in, out) < results[0].Received {
			t.Errorf("received %d; the listener's kernel sent %d, and the client's delivered %d", results[0].Received, out, in)
		}
	})
}

func TestPerfListenerPrintsJSON(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	listener := xdpfab(t, perfArgs("--listen 6000 --json")...).in(pair.B.Host).awaits(`:6000"`)
	line := fmt.Sprintf("--json --connect %v:6000 --transport udp --rate 1k -t 1.1", pair.B.IPv4)
	r := perfSummary(tool(t, pair.A.Host, exit.OK, perfArgs(line)...), 1).Results[0]
	var kinds []string
	var e struct {
		Event  string
		Totals struct{ Received uint64 }
	}
	for line := range strings.Lines(listener.interrupt().exits(exit.OK).stdout.String()) {
		nettest.Check(t, json.Unmarshal([]byte(line), &e))
		kinds = append(kinds, e.Event)
	}
	if !slices.Equal(slices.Compact(kinds), []string{"listening", "start", "interval", "end"}) || e.Totals.Received != r.Received {
		t.Errorf("the client counted %d, and the listener printed %s", r.Received, &listener.stdout)
	}
}

func TestPerfNamesThePortsOfItsFlows(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	perfListener(t, pair.B.Host)
	nettest.ListenUDP(t, pair.B.Host, netip.AddrPortFrom(pair.B.IPv4, 5303))
	line := fmt.Sprintf("-c %v --transport udp --flows 4 --rate 1k", pair.B.IPv4)
	perfOneLine(tool(t, pair.A.Host, exit.Failure, perfArgs(line)...), "UDP ports 5301 to 5304")
}

func TestPerfFailsOnAPortThatAFirewallCloses(t *testing.T) {
	for verdict, port := range map[string]int{"drop": 5301, "reject": 5302} {
		t.Run(verdict, func(t *testing.T) {
			t.Parallel()
			pair := nettest.Pair(t, testenv.Options{})
			shell(t, pair.B.Host, fmt.Sprintf("nft 'table inet t { chain in { type filter hook input priority 0; udp dport %d %s; }; }'", port, verdict))
			perfListener(t, pair.B.Host)
			line := fmt.Sprintf("-c %v --flows 2 --rate 1k -t 50ms", pair.B.IPv4)
			perfOneLine(tool(t, pair.A.Host, exit.Failure, perfArgs(line)...), fmt.Sprintf("UDP port %d: ", port))
		})
	}
}
