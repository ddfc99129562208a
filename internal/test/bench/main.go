// Bench is make bench: it measures the matrix, judges the speed targets, and
// writes the figures and the chart of docs/performance.md. With a base, it
// compares each figure with that of another commit instead.
package main

import (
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

	"github.com/xdpfab/xdpfab/internal/tool/perf/lab"
)

// agentArgs make this program one end of a lab, as they do a base commit's xdpfab.
var agentArgs = []string{"perf", "--agent"}

type options struct {
	rows, cost, base, out string
	rounds                int
	duration, limit       time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.rows, "rows", "", "`names` of the rows to run: "+rowNames()+" (default all)")
	flag.IntVar(&o.rounds, "rounds", 21, "times to run everything in turn")
	flag.DurationVar(&o.duration, "duration", 150*time.Millisecond, "time that each run takes")
	flag.DurationVar(&o.limit, "limit", 8*time.Minute, "time within which the last round must end, or 0")
	flag.StringVar(&o.base, "base", "", "`folder` that build-base has filled: compare with that commit, in place of the targets")
	flag.StringVar(&o.cost, "cost", "", "test `binary` that has the benchmarks of the cost row")
	flag.StringVar(&o.out, "out", "", "`folder` whose performance.md, .svg and .json a run of all rows rewrites")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if slices.Equal(flag.Args(), agentArgs) {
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
	return strings.Join(slices.Compact(names), ", ")
}

func choose(names string) ([]row, error) {
	if names == "" {
		return rows, nil
	}
	var chosen []row
	for name := range strings.SplitSeq(names, ",") {
		named := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.name != name })
		if len(named) == 0 {
			return nil, fmt.Errorf("unknown row %q: use %s", name, rowNames())
		}
		chosen = append(chosen, named...)
	}
	return chosen, nil
}

// run reports all that it could measure, and only then fails for the rest.
func run(ctx context.Context, o options) error {
	chosen, err := choose(o.rows)
	if err != nil {
		return err
	}
	if o.base != "" {
		chosen = againstBase(chosen)
	}
	wanted := cells(chosen)
	switch {
	case o.rounds < 1:
		return fmt.Errorf("-rounds is %d: use 1 or more", o.rounds)
	case o.cost == "" && slices.ContainsFunc(wanted, func(c cell) bool { return c.test == cost }):
		return errors.New("the cost row needs -cost: use make bench")
	case o.base != "" && o.out != "":
		return errors.New("a comparison with -base is only printed: leave out -out")
	}
	rep := newReport(chosen, wanted, measure(ctx, wanted, o))
	rep.print()
	if o.rows == "" && o.out != "" && ctx.Err() == nil && len(rep.Results) > 0 {
		err = rep.publish(o.out)
	}
	if n := len(rep.Failures); n > 0 {
		err = errors.Join(err, fmt.Errorf("%d runs failed", n))
	}
	return errors.Join(ctx.Err(), err)
}
