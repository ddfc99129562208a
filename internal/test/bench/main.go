// Bench is make bench: it measures the matrix, judges the speed targets, and
// writes the figures and the chart of docs/performance.md. With a base, it
// also compares with another commit.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf/lab"
)

// agentArgs make this program one end of a lab, as they do a base commit's xdpfab.
var agentArgs = []string{"perf", "--agent"}

type options struct {
	rows, tests, base, out string
	rounds                 int
	duration, limit        time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.rows, "rows", "", "`names` of the rows to run: "+strings.Join(rowNames(), ", ")+" (default all)")
	flag.IntVar(&o.rounds, "rounds", 21, "times to run everything in turn")
	flag.DurationVar(&o.duration, "duration", 150*time.Millisecond, "time that each run takes")
	flag.DurationVar(&o.limit, "limit", 5*time.Minute+30*time.Second, "time within which the last round must end, or 0")
	flag.StringVar(&o.base, "base", "", "`folder` that build-base has filled: compare with that commit too")
	flag.StringVar(&o.tests, "tests", "bin", "`folder` with the test binaries of the cost rows")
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

func rowNames() (names []string) {
	for _, s := range sections {
		for _, r := range s.rows {
			if !slices.Contains(names, r.name) {
				names = append(names, r.name)
			}
		}
	}
	return names
}

// choose returns the rows of these names, with the base commit among their rivals if there is one.
func choose(list, base string) ([]section, error) {
	names := rowNames()
	if list != "" {
		names = strings.Split(list, ",")
	}
	for _, name := range names {
		if !slices.Contains(rowNames(), name) {
			return nil, fmt.Errorf("unknown row %q: use %s", name, strings.Join(rowNames(), ", "))
		}
	}
	var chosen []section
	for _, s := range sections {
		kept := section{name: s.name}
		for _, r := range s.rows {
			if base != "" {
				r = r.withBase(base)
			}
			if slices.Contains(names, r.name) {
				kept.rows = append(kept.rows, r)
			}
		}
		chosen = append(chosen, kept)
	}
	return chosen, nil
}

// baseCommit reads which commit build-base has put in folder.
func baseCommit(folder string) (string, error) {
	if folder == "" {
		return "", nil
	}
	commit, err := os.ReadFile(filepath.Join(folder, "commit"))
	if err != nil {
		return "", fmt.Errorf("%w: use make bench BASE=commit", err)
	}
	return fmt.Sprintf("%.*s", len(release), commit), nil
}

// run reports all that it could measure, and only then fails for the rest.
func run(ctx context.Context, o options) error {
	if o.rounds < 1 {
		return fmt.Errorf("-rounds is %d: use 1 or more", o.rounds)
	}
	base, err := baseCommit(o.base)
	if err != nil {
		return err
	}
	chosen, err := choose(o.rows, base)
	if err != nil {
		return err
	}
	rep := newReport(chosen, base, measure(ctx, cells(chosen), o))
	rep.print()
	if o.rows == "" && o.out != "" && ctx.Err() == nil && len(rep.figures) > 0 {
		err = rep.publish(o.out)
	}
	if n := len(rep.Failures); n > 0 {
		err = errors.Join(err, fmt.Errorf("%d runs failed", n))
	}
	return errors.Join(ctx.Err(), err)
}
