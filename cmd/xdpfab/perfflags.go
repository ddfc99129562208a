package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdpfab/xdpfab/internal/tool/perf"
	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/lab"
	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
	"github.com/xdpfab/xdpfab/internal/tool/perf/units"
)

const (
	perfMaxRounds = 1000
	perfMaxQueues = 64
)

type perfFlags struct {
	transports, sizes, tests     []string
	duration, rate               string
	batch, rounds, flows, queues int
	tuned, segmented, json       bool
	listen, connect              string
	agent                        bool

	given func(name string) bool
}

func (f *perfFlags) register(cmd *cobra.Command) {
	s := cmd.Flags()
	s.SortFlags = false
	s.StringSliceVar(&f.transports, "transport", nil, "`names` to compare with the first, or all (default xdp,udp,mmsg; xdp with --connect)")
	s.StringSliceVar(&f.tests, "test", nil, "`names` of the tests: rate, latency (default both; rate with --rate or --flows)")
	s.StringSliceVar(&f.sizes, "size", []string{"64"}, "`bytes` in a message, one or several: 64, 1400B, 1KiB")
	s.IntVar(&f.batch, "batch", 0, "messages in one send (default: the best for each transport)")
	s.StringVar(&f.duration, "duration", "", "`time` that each run takes (default 150ms; 5s with --connect)")
	s.IntVar(&f.rounds, "rounds", 0, "times to run everything in turn (default 11; 1 with --connect)")
	s.StringVar(&f.rate, "rate", "", "`pace` in messages or payload a second: 50k, 1Mpps, 100Mbit/s (default unpaced)")
	s.IntVar(&f.flows, "flows", 1, "flows of a rate test, each with its own port and goroutine")
	s.IntVar(&f.queues, "queues", 1, "queues of its own veth pair")
	s.BoolVar(&f.tuned, "tuned", false, "give its own veth pair threaded NAPI and a qdisc")
	s.BoolVar(&f.segmented, "segmented", false, "make GSO buffers cross its own veth pair as packets")
	s.StringVar(&f.listen, "listen", "", fmt.Sprintf("serve --connect on this `address`, TCP and UDP (default port %d)", perf.DefaultPort))
	s.StringVar(&f.connect, "connect", "", "measure the way to the --listen at this `address`")
	s.BoolVar(&f.json, "json", false, "print JSON")
	s.BoolVar(&f.agent, "agent", false, "be one of its own two processes")
	s.Lookup("agent").Hidden = true
	values := map[string][]string{"transport": append(transport.Names(), "all"), "test": {string(agent.Rate), string(agent.Latency)}}
	for _, name := range strings.Fields("transport test size batch duration rounds rate flows queues listen connect") {
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values[name], cobra.ShellCompDirectiveNoFileComp)))
	}
}

// jobs checks the flags, fills in their defaults, and returns the runs of a round.
func (f *perfFlags) jobs(args []string) ([]agent.Job, error) {
	if err := f.check(args); err != nil || f.given("listen") {
		return nil, err
	}
	f.defaults()
	duration, err := units.ParseDuration(f.duration)
	if err != nil {
		return nil, fmt.Errorf("--duration: %w", err)
	}
	var rate units.Rate
	if f.given("rate") {
		if rate, err = units.ParseRate(f.rate); err != nil {
			return nil, fmt.Errorf("--rate: %w", err)
		}
	}
	var jobs []agent.Job
	for _, test := range f.tests {
		for _, size := range f.sizes {
			for _, name := range f.transports {
				job, err := f.job(agent.Test(test), name, size, duration, rate)
				if err != nil {
					return nil, err
				}
				if !slices.Contains(jobs, job) {
					jobs = append(jobs, job)
				}
			}
		}
	}
	if len(jobs) == 0 {
		return nil, errors.New("nothing to measure: give --transport, --test and --size a value, or leave them out")
	}
	return jobs, nil
}

func (f *perfFlags) check(args []string) error {
	ownLink := []string{"queues", "tuned", "segmented"}
	ofClient := []string{"connect", "transport", "test", "size", "batch", "duration", "rounds", "rate", "flows", "json"}
	for _, name := range ownLink {
		if f.given(name) && (f.given("listen") || f.given("connect")) {
			return fmt.Errorf("--%s shapes the tool's own veth pair: leave it out with --listen and --connect", name)
		}
	}
	for _, name := range ofClient {
		if f.given(name) && f.given("listen") {
			return fmt.Errorf("--listen takes no --%s: give that on the other host", name)
		}
	}
	switch {
	case len(args) > 0:
		return fmt.Errorf("unexpected argument %q: name a host with --connect or --listen", args[0])
	case f.given("connect") && f.connect == "":
		return errors.New("--connect is empty: give it the listener's address")
	case f.given("rounds") && (f.rounds < 1 || f.rounds > perfMaxRounds):
		return fmt.Errorf("--rounds is %d: use 1 to %d", f.rounds, perfMaxRounds)
	case f.queues < 1 || f.queues > perfMaxQueues:
		return fmt.Errorf("--queues is %d: use 1 to %d", f.queues, perfMaxQueues)
	}
	return nil
}

func (f *perfFlags) defaults() {
	transports, duration, rounds := []string{"xdp", "udp", "mmsg"}, "150ms", 11
	if f.given("connect") {
		transports, duration, rounds = []string{"xdp"}, "5s", 1
	}
	if !f.given("transport") {
		f.transports = transports
	}
	if slices.Equal(f.transports, []string{"all"}) {
		f.transports = slices.DeleteFunc(transport.Names(), func(name string) bool {
			t, _ := transport.Lookup(name)
			return t.LocalOnly && f.shared()
		})
	}
	if !f.given("duration") {
		f.duration = duration
	}
	if !f.given("rounds") {
		f.rounds = rounds
	}
	if !f.given("test") {
		f.tests = []string{string(agent.Rate), string(agent.Latency)}
		if f.given("rate") || f.flows > 1 {
			f.tests = f.tests[:1]
		}
	}
}

// shared reports whether a flow has less than a one-queue veth pair to itself.
func (f *perfFlags) shared() bool { return f.given("connect") || f.flows > 1 || f.queues > 1 }

func (f *perfFlags) job(test agent.Test, name, size string, duration time.Duration, rate units.Rate) (agent.Job, error) {
	j := agent.Job{Test: test, Transport: strings.TrimSpace(name), Batch: f.batch, Flows: f.flows, Duration: duration}
	t, err := transport.Lookup(j.Transport)
	if err != nil {
		return j, err
	}
	if j.Size, err = units.ParseSize(strings.TrimSpace(size)); err != nil {
		return j, fmt.Errorf("--size: %w", err)
	}
	switch {
	case test != agent.Rate && test != agent.Latency:
		return j, fmt.Errorf("unknown test %q: use rate or latency", test)
	case t.LocalOnly && f.shared():
		return j, fmt.Errorf("%s runs on one queue of the tool's own veth pair: leave out --connect, --flows and --queues", t.Name)
	case j.Size > lab.MaxSize && !f.given("connect"):
		return j, fmt.Errorf("--size is %d: a packet on the tool's own veth pair takes at most %d bytes", j.Size, lab.MaxSize)
	}
	j.Rate = rate.Messages(max(1, j.Size))
	if !f.given("batch") {
		j.Batch = t.BestBatch(max(1, j.Size))
	}
	err = j.Check()
	if test == agent.Latency {
		j.Batch = 1
	}
	return j, err
}
