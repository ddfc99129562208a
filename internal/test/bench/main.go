// Bench is make bench: it measures the matrix, judges the speed targets, and
// writes the figures and the chart of docs/performance.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf"
	"github.com/xdpfab/xdpfab/internal/tool/perf/lab"
)

const (
	agentArg = "agent"
	// The idle row has fewer rounds, each this many times as long.
	idleRounds, idleStretch = 3, 20
)

type options struct {
	rows, cost, out string
	rounds          int
	duration        time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.rows, "rows", "", "`names` of the rows to run: "+rowNames()+" (default all)")
	flag.IntVar(&o.rounds, "rounds", 35, "times to run everything in turn")
	flag.DurationVar(&o.duration, "duration", 150*time.Millisecond, "time that each run takes")
	flag.StringVar(&o.cost, "cost", "", "test `binary` of internal/carrier, for the cost row")
	flag.StringVar(&o.out, "out", "", "`folder` whose performance.md, .svg and .json a run of all rows rewrites")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if flag.Arg(0) == agentArg {
		err = lab.Serve()
	} else {
		err = run(ctx, o)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func rowNames() string {
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	return strings.Join(names, ", ")
}

func choose(names string) ([]row, error) {
	if names == "" {
		return rows, nil
	}
	var chosen []row
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(rows, func(r row) bool { return r.name == name })
		if i < 0 {
			return nil, fmt.Errorf("unknown row %q: use %s", name, rowNames())
		}
		chosen = append(chosen, rows[i])
	}
	return chosen, nil
}

// cells lists each cell once, and close in time to those it is compared with.
func cells(chosen []row) (list []cell) {
	add := func(cs ...cell) {
		for _, c := range cs {
			if c != (cell{}) && !slices.Contains(list, c) {
				list = append(list, c)
			}
		}
	}
	for _, r := range chosen {
		for _, t := range r.targets {
			add(t.b, t.a)
		}
		add(r.beside...)
	}
	return list
}

func run(ctx context.Context, o options) error {
	chosen, err := choose(o.rows)
	if err != nil {
		return err
	}
	wanted := cells(chosen)
	withCost := slices.Contains(wanted, benchmark("Copy"))
	switch {
	case o.rounds < 1:
		return fmt.Errorf("-rounds is %d: use 1 or more", o.rounds)
	case withCost && o.cost == "":
		return errors.New("the cost row needs -cost: use make bench")
	}
	var costed []perf.Result
	if withCost {
		if costed, err = costs(ctx, o.cost, o.rounds, o.duration/3); err != nil {
			return err
		}
	}
	results, err := measure(ctx, wanted, o)
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return err
	}

	rep := report{Machine: machine(), Rounds: o.rounds, Seconds: o.duration.Seconds(), Results: slices.Concat(results, costed)}
	f := rep.figures()
	for _, c := range wanted {
		if len(f[c].Rounds) == 0 {
			return fmt.Errorf("the %s test has no result for %v", c.test, c)
		}
	}
	for _, r := range chosen {
		for _, t := range r.targets {
			rep.Targets = append(rep.Targets, t.judge(r.title, f))
		}
	}
	fmt.Println(rep.method())
	for _, t := range rep.tables() {
		if t.name == "ratios" { // the page has them without the targets
			t.rows = verdictRows(rep.Targets)
		}
		if len(t.rows) > 1 {
			fmt.Print("\n", perf.Table(t.rows))
		}
	}
	if o.rows != "" || o.out == "" {
		return nil
	}
	return rep.publish(o.out)
}

func measure(ctx context.Context, wanted []cell, o options) ([]perf.Result, error) {
	// An idle endpoint's rare work would fall between short runs.
	plan, quiet := perf.Plan{Rounds: o.rounds}, perf.Plan{Rounds: min(o.rounds, idleRounds)}
	labs := map[string]*lab.Lab{}
	defer func() {
		for _, l := range labs {
			l.Close()
		}
	}()
	for _, c := range wanted {
		if c.test == cost {
			continue
		}
		job, err := c.job(o.duration)
		if err != nil {
			return nil, err
		}
		if labs[c.link] == nil {
			l, err := lab.New(lab.Options{Agent: []string{agentArg}, Tuned: c.link == tuned, Segmented: c.link == segmented})
			if err != nil {
				return nil, err
			}
			labs[c.link] = l
		}
		into := &plan
		if c == idle {
			into, job.Duration = &quiet, idleStretch*job.Duration
		}
		into.Cases = append(into.Cases, perf.Case{Site: labs[c.link], Job: job})
	}
	busy, err := withProgress(ctx, plan)
	if err != nil {
		return nil, err
	}
	rested, err := withProgress(ctx, quiet)
	return append(busy, rested...), err
}

func withProgress(ctx context.Context, plan perf.Plan) ([]perf.Result, error) {
	begin, wipe := perf.Progress(os.Stderr, plan)
	defer wipe()
	plan.Begin = begin
	return plan.Run(ctx)
}
