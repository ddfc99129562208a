package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf"
	"github.com/xdpfab/xdpfab/internal/tool/perf/lab"
)

// attempts is how many of a cell's runs may fail before it is given up. A failed
// run is repeated at once, so that its rounds stay in step with the others'.
const attempts = 3

// meter runs cells, and keeps what they found.
type meter struct {
	options
	labs     map[setting]*lab.Lab
	series   map[cell]*perf.Series
	figures  figures
	failures map[cell][]string
	rounds   int // whole ones so far
}

// measure runs each cell once a round, until the rounds are done, another would
// pass the time limit, or ctx ends.
func measure(ctx context.Context, wanted []cell, o options) *meter {
	m := &meter{options: o, labs: map[setting]*lab.Lab{}, series: map[cell]*perf.Series{}, figures: figures{}, failures: map[cell][]string{}}
	defer func() {
		for _, l := range m.labs {
			l.Close()
		}
	}()
	var longest time.Duration
	for start := time.Now(); m.rounds < o.rounds; m.rounds++ {
		began := time.Now()
		if o.limit > 0 && time.Since(start)+longest > o.limit {
			fmt.Fprintf(os.Stderr, "another round would pass the limit of %v\n", o.limit)
			break
		}
		for _, c := range m.order(wanted) {
			if !c.long() || m.rounds%longEvery == 0 {
				m.try(ctx, c)
			}
		}
		if ctx.Err() != nil {
			break
		}
		longest = max(longest, time.Since(began))
		fmt.Fprintf(os.Stderr, "round %d of %d, at %v\n", m.rounds+1, o.rounds, time.Since(start).Round(time.Second))
	}
	return m
}

// order reverses every other round of a comparison, so that neither commit always runs first.
func (m *meter) order(wanted []cell) []cell {
	ordered := slices.Clone(wanted)
	if m.base != "" && m.rounds%2 == 1 {
		slices.Reverse(ordered)
	}
	return ordered
}

func (m *meter) try(ctx context.Context, c cell) {
	for len(m.failures[c]) < attempts && ctx.Err() == nil {
		err := m.run(ctx, c)
		if err == nil || ctx.Err() != nil {
			return
		}
		fmt.Fprintf(os.Stderr, "%s: %v\n", c.fullName(), err)
		m.failures[c] = append(m.failures[c], err.Error())
		// One of its processes may be dead or stuck.
		if l := m.labs[c.setting]; l != nil {
			l.Close()
			delete(m.labs, c.setting)
		}
	}
}

func (m *meter) run(ctx context.Context, c cell) error {
	if c.test == cost {
		return m.runCost(ctx, c)
	}
	job, err := c.job(m.duration)
	if err != nil {
		return err
	}
	if c.load > 0 {
		top := m.figures[topLoad]
		if top.Throughput == nil || top.PPS == 0 {
			return errors.New("there is no figure for a socket's top load")
		}
		job.Rate = max(1, top.PPS*float64(c.load)/100)
	}
	l := m.labs[c.setting]
	if l == nil {
		if l, err = newLab(c.setting, m.base); err != nil {
			return err
		}
		m.labs[c.setting] = l
	}
	if m.series[c] == nil {
		m.series[c] = new(perf.Series)
	}
	s := m.series[c]
	s.Case = perf.Case{Site: l, Job: job}
	if err := runSeries(ctx, c, s, l); err != nil {
		return err
	}
	r, _ := s.Result()
	r.Mode = addMode(m.figures[c].Mode, r.Mode)
	m.figures[c] = r
	return nil
}

func runSeries(ctx context.Context, c cell, s *perf.Series, l *lab.Lab) error {
	if c.firewall {
		if err := forgetFlows(l.Pair()); err != nil {
			return fmt.Errorf("flush conntrack: %w", err)
		}
	}
	if c.churn {
		return whileRoutesChange(l.Pair(), func() error { return s.Run(ctx) })
	}
	return s.Run(ctx)
}

func (m *meter) runCost(ctx context.Context, c cell) error {
	binary := m.cost
	if c.base {
		binary = filepath.Join(m.base, "cost.test")
	}
	ns, err := runCost(ctx, binary, c.transport, m.duration/3)
	if err == nil {
		m.figures[c] = perf.Result{Test: cost, Transport: c.transport, Rounds: append(m.figures[c].Rounds, ns)}
	}
	return err
}
