package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf"
	"github.com/xdpfab/xdpfab/internal/tool/perf/lab"
)

// attempts is how many of a cell's runs may fail before it is given up. A failed
// run is repeated at once, so that its rounds stay in step with the others'.
const attempts = 3

// sample is what one run found.
type sample struct {
	Value      float64 `json:"value"`           // a rate, a median round trip in µs, or a Go benchmark's figure
	CPU        float64 `json:"cpu_ns,omitzero"` // the receiver's, for each message
	Loss       float64 `json:"loss,omitzero"`
	Reordered  uint64  `json:"reordered,omitzero"`
	Duplicates uint64  `json:"duplicates,omitzero"`
	Path       string  `json:"path,omitzero"`
}

func sampleOf(r perf.Result) sample {
	s := sample{Value: r.Rounds[0], Loss: r.Loss, Path: path(r.Mode)}
	if r.Throughput != nil {
		s.CPU = r.RecvCPU
		s.Reordered = r.Reordered
		s.Duplicates = r.Duplicates
	}
	return s
}

// figures has each cell's samples, one for each round.
type figures map[cell][]sample

func (f figures) each(c cell, read func(sample) float64) (values []float64) {
	for _, s := range f[c] {
		values = append(values, read(s))
	}
	return values
}

func (f figures) values(c cell) []float64 {
	return f.each(c, func(s sample) float64 { return s.Value })
}
func (f figures) losses(c cell) []float64 { return f.each(c, func(s sample) float64 { return s.Loss }) }

// meter runs cells, and keeps what they found.
type meter struct {
	options
	labs     map[setting]*lab.Lab
	figures  figures
	failures map[cell][]string
	rounds   int // whole ones so far
}

// measure runs each cell once a round, until the rounds are done, another would
// pass the time limit, or ctx ends.
func measure(ctx context.Context, wanted []cell, o options) *meter {
	m := &meter{options: o, labs: map[setting]*lab.Lab{}, figures: figures{}, failures: map[cell][]string{}}
	defer func() {
		for _, l := range m.labs {
			l.Close()
		}
	}()
	order := slices.Clone(wanted)
	var longest time.Duration
	for start := time.Now(); m.rounds < o.rounds; m.rounds++ {
		began := time.Now()
		if o.limit > 0 && time.Since(start)+longest > o.limit {
			fmt.Fprintf(os.Stderr, "another round would pass the limit of %v\n", o.limit)
			break
		}
		for _, c := range order {
			m.try(ctx, c)
		}
		if ctx.Err() != nil {
			break
		}
		slices.Reverse(order) // so that no rival always runs first
		longest = max(longest, time.Since(began))
		fmt.Fprintf(os.Stderr, "round %d of %d, at %v\n", m.rounds+1, o.rounds, time.Since(start).Round(time.Second))
	}
	return m
}

func (m *meter) try(ctx context.Context, c cell) {
	for len(m.failures[c]) < attempts {
		s, err := m.run(ctx, c)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			m.figures[c] = append(m.figures[c], s)
			return
		}
		fmt.Fprintf(os.Stderr, "%v: %v\n", c, err)
		m.failures[c] = append(m.failures[c], err.Error())
		// One of its processes may be dead or stuck.
		if l := m.labs[c.setting]; l != nil {
			l.Close()
			delete(m.labs, c.setting)
		}
	}
}

func (m *meter) run(ctx context.Context, c cell) (sample, error) {
	if c.test == goBenchmark {
		return runBenchmark(ctx, m.tests, c, m.duration/3)
	}
	l, err := m.lab(c.setting)
	if err != nil {
		return sample{}, err
	}
	plan, err := c.plan(l, m.duration)
	if err != nil {
		return sample{}, err
	}
	results, err := plan.Run(ctx)
	if len(results) == 0 {
		return sample{}, cmp.Or(err, ctx.Err())
	}
	return sampleOf(results[0]), nil
}

// lab returns the hosts of a setting, ready for a run.
func (m *meter) lab(s setting) (*lab.Lab, error) {
	if m.labs[s] == nil {
		l, err := newLab(s, m.base)
		if err != nil {
			return nil, err
		}
		m.labs[s] = l
	}
	if s.firewall {
		if err := forgetFlows(m.labs[s].Pair()); err != nil {
			return nil, fmt.Errorf("flush conntrack: %w", err)
		}
	}
	return m.labs[s], nil
}
