package firewall

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/tool/perf"
	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/lab"
	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
	"github.com/xdpfab/xdpfab/testenv"
)

const (
	stateful = `nft 'table inet t { chain in { type filter hook input priority 0; policy drop
		ct state established,related accept; ct state invalid drop; udp dport 9000 accept; }; }'`
	notrack = `
		nft 'table inet notrack_9000 { chain in { type filter hook prerouting priority raw; udp dport 9000 fib daddr type local notrack; }
		chain out { type filter hook output priority raw; udp sport 9000 notrack; }; }'`

	agentArg = "agent"
	// endless is more peers than a run gets to.
	endless = 1 << 28
)

var (
	rules    = flag.String("rules", stateful, "a shell `script` that loads the listener's rules, which open port 9000")
	duration = flag.Duration("duration", 150*time.Millisecond, "time that each run takes")
)

func TestMain(m *testing.M) {
	if slices.Equal(os.Args[1:], []string{agentArg}) {
		if err := lab.Serve(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	testenv.Main(m)
}

// side is a job whose listener is behind the rules that a script loads.
type side struct {
	script string
	job    agent.Job
}

func server(name string, peers int) agent.Job {
	return agent.Job{
		Test: agent.Peers, Transport: name, Calls: transport.FromTo, Size: 64, Batch: 64, Window: 128, Flows: 1, Peers: peers,
		Lead: 300 * time.Millisecond,
	}
}

// compare runs the two in turns, once each in an operation. It reports the medians of the
// subject's rate and CPU time over its rival's.
func compare(b *testing.B, subject, rival side) {
	var plan perf.Plan
	for _, s := range []side{subject, rival} {
		l, err := lab.New(lab.Options{Agent: []string{agentArg}})
		nettest.Check(b, err)
		b.Cleanup(l.Close)
		h := l.Pair().B.Host
		nettest.Shell(b, h, s.script)
		s.job.Duration = *duration
		plan.Cases = append(plan.Cases, perf.Case{Site: l, Job: s.job})
	}
	plan.Rounds = 1
	plan.Begin = func(int, perf.Case) { // conntrack's table is the whole machine's
		for _, c := range plan.Cases {
			nettest.Check(b, c.Site.(*lab.Lab).Pair().B.Host.Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }))
		}
	}
	var rates, costs []float64
	var lost uint64
	modes := map[string]int{}
	for b.Loop() {
		r, err := plan.Run(b.Context())
		nettest.Check(b, err)
		rates, costs = append(rates, r[0].PPS/r[1].PPS), append(costs, r[0].RecvCPU/r[1].RecvCPU)
		modes[r[0].Mode]++
		lost += r[0].Lost
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(perf.Median(rates), "×rate")
	b.ReportMetric(perf.Median(costs), "×CPU")
	b.Logf("rates from %.2f to %.2f, %d lost, by %v", slices.Min(rates), slices.Max(rates), lost, modes)
}

// The target is 0.97 times the rate without rules.
func BenchmarkLastingFlow(b *testing.B) {
	job := agent.Job{Test: agent.Rate, Transport: "auto", MinSize: 64, Size: 1200, Batch: 64, Flows: 1, Lead: 300 * time.Millisecond}
	compare(b, side{*rules, job}, side{"true", job})
}

// The target is 0.95 times the rate without rules.
func BenchmarkOneQuestionUntracked(b *testing.B) {
	compare(b, side{*rules + notrack, server("auto", endless)}, side{"true", server("auto", endless)})
}

// The target is 0.97 times a socket's rate.
func BenchmarkOneQuestionTracked(b *testing.B) {
	compare(b, side{*rules, server("auto", endless)}, side{*rules, server("udp", endless)})
}

// The target is a socket's CPU time for a reply. Flows that repay it are admitted during the lead.
func BenchmarkBusyTrackedFlows(b *testing.B) {
	for _, flows := range []int{6000, 60_000} {
		b.Run(fmt.Sprint(flows), func(b *testing.B) {
			subject := server("auto", flows)
			subject.Lead = 2 * time.Second
			compare(b, side{*rules, subject}, side{*rules, server("udp", flows)})
		})
	}
}
