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
	"github.com/xdpfab/xdpfab/internal/tool/perf/load"
	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
	"github.com/xdpfab/xdpfab/internal/tool/perf/units"
)

const (
	perfMaxRounds = 1000
	perfMaxQueues = 64
)

type perfFlags struct {
	transports, sizes, tests     []string
	receiver                     string
	duration, rate               string
	batch, rounds, flows, queues int
	tuned, segmented, json       bool
	listen, connect              string
	port                         uint16
	server, reverse, agent       bool

	all   bool // --transport all
	given func(name string) bool
}

func (f *perfFlags) register(cmd *cobra.Command) {
	s := cmd.Flags()
	s.SortFlags = false
	s.StringSliceVar(&f.transports, "transport", nil, "`names` to compare with the first, or all (default xdp,xdp-poll,udp,mmsg; xdp with --connect)")
	s.StringVar(&f.receiver, "receiver", "", "`name` of the receiving end's transport (default: the sender's)")
	s.StringSliceVar(&f.tests, "test", nil, "`names` of the tests: rate, latency (default both; rate with --rate, --flows or --reverse)")
	s.StringSliceVar(&f.sizes, "size", []string{"64"}, "`bytes` in a message, one or several: 64, 1KiB, or 64-1200 for mixed sizes")
	s.IntVar(&f.batch, "batch", 0, "messages in one send (default: the best for each transport)")
	s.StringVarP(&f.duration, "duration", "t", "", "`time` that each run takes (default 150ms; 5s with --connect)")
	s.IntVar(&f.rounds, "rounds", 0, "times to run everything in turn (default 11; 1 with --connect)")
	s.StringVar(&f.rate, "rate", "", "`pace` in messages a second (50k, 10M), or in payload with a unit (100Mbit) (default unpaced)")
	s.IntVarP(&f.flows, "flows", "P", 1, "flows of a rate test, on as many UDP ports from the listener's up")
	s.IntVar(&f.queues, "queues", 1, "queues of its own veth pair")
	s.BoolVar(&f.tuned, "tuned", false, "give its own veth pair threaded NAPI and a qdisc")
	s.BoolVar(&f.segmented, "segmented", false, "make GSO buffers cross its own veth pair as packets")
	s.BoolVarP(&f.server, "server", "s", false, "listen on every address")
	s.StringVar(&f.listen, "listen", "", "serve --connect on this `address` or port, TCP and UDP")
	s.StringVarP(&f.connect, "connect", "c", "", "measure the way to the listener at this `address`")
	s.Uint16VarP(&f.port, "port", "p", perf.DefaultPort, "the listener's `port`, where its address has none")
	s.BoolVarP(&f.reverse, "reverse", "R", false, "with --connect, measure the way back")
	s.BoolVarP(&f.json, "json", "J", false, "print JSON")
	s.BoolVar(&f.agent, "agent", false, "be one of its own two processes")
	s.Lookup("agent").Hidden = true
	values := map[string][]string{"transport": append(transport.Names(), "all"), "receiver": transport.Names(), "test": {string(agent.Rate), string(agent.Latency)}}
	for _, name := range strings.Fields("transport receiver port test size batch duration rounds rate flows queues listen connect") {
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values[name], cobra.ShellCompDirectiveNoFileComp)))
	}
}

func (f *perfFlags) listens() bool { return f.server || f.given("listen") }

// jobs checks the flags, fills in their defaults, and returns the runs of a round.
func (f *perfFlags) jobs(args []string) ([]agent.Job, error) {
	if err := f.check(args); err != nil || f.listens() {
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
				job, err := f.job(agent.Test(strings.ToLower(strings.TrimSpace(test))), name, size, duration, rate)
				if f.all && errors.Is(err, agent.ErrOneSize) {
					continue
				}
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
	ofClient := []string{"connect", "transport", "receiver", "test", "size", "batch", "duration", "rounds", "rate", "flows", "reverse"}
	for _, name := range ownLink {
		if f.given(name) && (f.listens() || f.given("connect")) {
			return fmt.Errorf("--%s shapes the tool's own veth pair: leave it out with --listen and --connect", name)
		}
	}
	for _, name := range ofClient {
		if f.given(name) && f.listens() {
			return fmt.Errorf("--listen takes no --%s: give that on the other host", name)
		}
	}
	switch {
	case len(args) > 0:
		return fmt.Errorf("unexpected argument %q: name a host with --connect or --listen", args[0])
	case f.given("rounds") && (f.rounds < 1 || f.rounds > perfMaxRounds):
		return fmt.Errorf("--rounds is %d: use 1 to %d", f.rounds, perfMaxRounds)
	case f.queues < 1 || f.queues > perfMaxQueues:
		return fmt.Errorf("--queues is %d: use 1 to %d", f.queues, perfMaxQueues)
	}
	return f.checkHosts()
}

func (f *perfFlags) checkHosts() error {
	switch {
	case f.given("connect") && f.connect == "":
		return errors.New("--connect is empty: give it the listener's address")
	case f.given("connect") && strings.Trim(f.connect, "0123456789") == "":
		return fmt.Errorf("--connect is only a port: give it the listener's address, as in 198.18.0.2:%s", f.connect)
	case f.reverse && !f.given("connect"):
		return errors.New("--reverse is for two hosts: give --connect too")
	case f.given("port") && !f.listens() && !f.given("connect"):
		return errors.New("--port is for two hosts: give --server or --connect too")
	}
	return nil
}

func (f *perfFlags) defaults() {
	transports, duration, rounds := []string{"xdp", "xdp-poll", "udp", "mmsg"}, "150ms", 11
	if f.given("connect") {
		transports, duration, rounds = []string{"xdp"}, "5s", 1
	}
	if !f.given("transport") {
		f.transports = transports
	}
	if f.all = len(f.transports) == 1 && strings.EqualFold(f.transports[0], "all"); f.all {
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
		if f.given("rate") || f.flows > 1 || f.reverse {
			f.tests = f.tests[:1]
		}
	}
}

// shared reports whether a flow has less than a one-queue veth pair to itself.
func (f *perfFlags) shared() bool { return f.given("connect") || f.flows > 1 || f.queues > 1 }

func (f *perfFlags) job(test agent.Test, name, size string, duration time.Duration, rate units.Rate) (agent.Job, error) {
	j := agent.Job{
		Test: test, Transport: strings.ToLower(strings.TrimSpace(name)), Receiver: strings.ToLower(f.receiver),
		Batch: f.batch, Flows: f.flows, Duration: duration, Reverse: f.reverse,
	}
	t, receiver, err := j.Transports()
	if err != nil {
		return j, err
	}
	if j.MinSize, j.Size, err = perfSizes(size); err != nil {
		return j, fmt.Errorf("--size: %w", err)
	}
	switch {
	case test != agent.Rate && test != agent.Latency:
		return j, fmt.Errorf("unknown test %q: use rate or latency", test)
	case t.Framed != receiver.Framed:
		return j, fmt.Errorf("%s cannot receive from %s: both ends must be framed, or neither", receiver.Name, t.Name)
	case (t.LocalOnly || receiver.LocalOnly) && f.shared():
		return j, errors.New("raw runs on one queue of the tool's own veth pair: leave out --connect, --flows and --queues")
	case j.Size > lab.MaxSize && !f.given("connect"):
		return j, fmt.Errorf("--size is %d: a packet on the tool's own veth pair takes at most %d bytes", j.Size, lab.MaxSize)
	}
	sizes := transport.Size{Min: max(1, j.Sizes().Min), Max: max(1, j.Size)} // Check refuses 0
	j.Rate = rate.Messages(sizes.Mean())
	if !f.given("batch") {
		j.Batch = t.BestBatch(sizes)
	}
	err = j.Check()
	if test == agent.Latency {
		j.Batch = 1
	}
	return j, err
}

// perfSizes reads a size or a range of them. smallest is 0 unless it is a range.
func perfSizes(s string) (smallest, largest int, err error) {
	s = strings.TrimSpace(s)
	from, to, mixed := strings.Cut(s, "-")
	if !mixed || from == "" {
		largest, err = units.ParseSize(s)
		return 0, largest, err
	}
	if smallest, err = units.ParseSize(from); err == nil {
		largest, err = units.ParseSize(to)
	}
	if err == nil && smallest == 0 {
		err = fmt.Errorf("%q has empty messages: use %d to %d bytes", s, load.MinSize, agent.MaxSize)
	}
	return smallest, largest, err
}
