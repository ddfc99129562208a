package perf

import (
	"context"
	"fmt"
)

// Plan is cases to run, each once a round. Taking turns spreads a machine's
// moods over all of them, so that their ratios mean something.
type Plan struct {
	Cases  []Case
	Rounds int
	// Begin, if set, is told of each run, counted from 0, before it starts.
	Begin func(run int, c Case)
	// Each, if set, is told of every second of a run.
	Each func(Case, Interval)
}

// Run returns a result for each case that ran. If ctx ends or a run fails, they
// cover what was measured until then.
func (p Plan) Run(ctx context.Context) ([]Result, error) {
	trials := make([][]trial, len(p.Cases))
	intervals := make([][]Interval, len(p.Cases))
	var err error
	for run := 0; run < p.Rounds*len(p.Cases) && ctx.Err() == nil; run++ {
		i := run % len(p.Cases)
		c := p.Cases[i]
		if p.Begin != nil {
			p.Begin(run, c)
		}
		var t trial
		t, err = c.run(ctx, func(in Interval) {
			intervals[i] = append(intervals[i], in)
			if p.Each != nil {
				p.Each(c, in)
			}
		})
		if err != nil {
			err = fmt.Errorf("%s: %w", c.Job.Transport, err)
			break
		}
		// A run that was cut short would skew the median of whole ones.
		if ctx.Err() == nil || len(trials[i]) == 0 && t.sender.Sent > 0 {
			trials[i] = append(trials[i], t)
		}
	}
	results := []Result{}
	for i, c := range p.Cases {
		if len(trials[i]) > 0 {
			r := summarize(c, trials[i])
			r.Intervals = intervals[i]
			results = append(results, r)
		}
	}
	return results, err
}
