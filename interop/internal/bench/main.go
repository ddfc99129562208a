// Bench is make bench-interop: it runs real programs on a socket and on an endpoint,
// each against a peer on plain sockets, and writes their table of docs/performance.md.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/xdpfab/xdpfab/testenv"
)

type options struct {
	rounds           int
	warmUp, duration time.Duration
	only, page       string
}

func main() { testenv.Main(command{}) }

type command struct{}

func (command) Run() int {
	var o options
	flag.IntVar(&o.rounds, "rounds", 11, "times to run everything in turn")
	flag.DurationVar(&o.warmUp, "warm-up", 500*time.Millisecond, "time before each run is measured")
	flag.DurationVar(&o.duration, "duration", 700*time.Millisecond, "time for which each run is measured")
	flag.StringVar(&o.only, "programs", "", "`regexp` for the titles of the programs to run (default all)")
	flag.StringVar(&o.page, "page", "", "`file` whose table a run of all programs rewrites")
	flag.Parse()

	var err error
	if role := os.Getenv(roleVar); role != "" {
		err = play(role)
	} else {
		err = run(o)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		return 1
	}
	return 0
}

func run(o options) error {
	only, err := regexp.Compile("(?i)" + o.only)
	if err != nil {
		return fmt.Errorf("-programs: %w", err)
	}
	var order []entry
	for i, p := range programs {
		if only.MatchString(p.title) {
			for _, k := range p.kinds {
				order = append(order, entry{i, k})
			}
		}
	}
	if len(order) == 0 || o.rounds < 1 {
		return errors.New("nothing to run: check -programs and -rounds")
	}
	found := results{}
	for round := range o.rounds {
		for _, e := range order {
			s, err := measure(e, o)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", programs[e.program].title, e.kind, err)
			}
			found[e] = append(found[e], s)
		}
		slices.Reverse(order) // so that the socket does not always run first
		fmt.Fprintf(os.Stderr, "round %d of %d\n", round+1, o.rounds)
	}
	fmt.Print(found.details())
	if o.only != "" || o.page == "" {
		return nil
	}
	return found.publish(o)
}
