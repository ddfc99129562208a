package main

import (
	"fmt"

	"github.com/xdpfab/xdpfab/internal/tool/perf"
	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/units"
)

// figure is what a target reads from a result, in each round.
type figure int

const (
	usual     figure = iota // a rate, a median round trip, or nanoseconds
	p99                     // of the round trips
	cpu                     // a server's, for each reply
	wait                    // in µs
	coreShare               // in percent
)

func (f figure) read(r perf.Result) []float64 {
	scale := 1.0
	switch {
	case len(r.Rounds) == 0:
		return nil
	case f == p99:
		return r.P99s
	case f == cpu:
		return r.RecvCPUs
	case f == wait:
		scale = 1e-3
	case f == coreShare:
		scale = 100
	}
	values := make([]float64, len(r.Rounds))
	for i, v := range r.Rounds {
		values[i] = v * scale
	}
	return values
}

// target bounds the ratio of a's figure to b's, or without b, a's figure itself.
type target struct {
	a, b   cell
	extra  cell // added to b
	figure figure
	bound  float64 // 0 for a ratio that is only shown
	atMost bool
}

func shown(a, b cell) target                  { return target{a: a, b: b} }
func atLeast(bound float64, a, b cell) target { return target{a: a, b: b, bound: bound} }
func atMost(bound float64, a, b cell) target  { return target{a: a, b: b, bound: bound, atMost: true} }

func (t target) of(f figure) target { t.figure = f; return t }
func (t target) plus(c cell) target { t.extra = c; return t }

func (t target) meets(v float64) bool {
	if t.atMost {
		return v <= t.bound
	}
	return v >= t.bound
}

func (t target) String() string {
	b := t.b.String()
	if t.b.base {
		b = "base"
	}
	if t.extra != (cell{}) {
		b = fmt.Sprintf("(%s + %v)", b, t.extra)
	}
	ratio := fmt.Sprintf("%v ÷ %s", t.a, b)
	switch {
	case t.figure == wait:
		return "median wait, µs"
	case t.figure == coreShare && !t.b.base:
		return "% of a core"
	case t.figure == cpu, t.figure == coreShare:
		return "CPU: " + ratio
	case t.figure == p99:
		return "p99: " + ratio
	case t.a.test == agent.Latency:
		return "p50: " + ratio
	case t.a.test == cost:
		return "time: " + ratio
	}
	return ratio
}

// figures are the results by cell. One that failed in every run has none.
type figures map[cell]perf.Result

// The words of a verdict.
const (
	holds = "holds"
	// level is a median behind the base's, with a quartile ahead of it.
	level  = "level"
	behind = "BEHIND"
	missed = "MISSED"
	failed = "FAILED"
)

// verdict is a target beside what was measured.
type verdict struct {
	Row     string  `json:"row"`
	What    string  `json:"what"`
	Target  string  `json:"target,omitzero"`
	Rounds  int     `json:"rounds"`
	Median  float64 `json:"median"`
	Low     float64 `json:"q1"`
	High    float64 `json:"q3"`
	Verdict string  `json:"verdict,omitzero"`
	Path    string  `json:"path,omitzero"` // that carried each cell
	Flaw    string  `json:"flaw,omitzero"` // why the figure does not count
}

// values are the ratios within each round, where the cells met the machine under
// the same load.
func (t target) values(f figures) []float64 {
	a, b := t.figure.read(f[t.a]), t.figure.read(f[t.b])
	if t.b == (cell{}) {
		return a
	}
	if t.extra != (cell{}) {
		extra := t.figure.read(f[t.extra])
		b = b[:min(len(b), len(extra))]
		for i := range b {
			b[i] += extra[i]
		}
	}
	return perf.Ratios(a, b)
}

// flaw says why a result cannot be taken at its word, if it cannot.
func flaw(c cell, r perf.Result) string {
	switch {
	case r.Loss >= perf.MaxLoss:
		return "loss"
	case r.Throughput == nil:
		return ""
	case r.Duplicates > 0:
		return "duplicates"
	case r.Reordered > 0 && !c.firewall: // where the datagram that renews an admission may be overtaken
		return "reordering"
	case c.needsRings() && !keptToRings(c, r.Mode):
		return "no fast path"
	}
	return ""
}

func (t target) judge(title string, f figures) verdict {
	v := verdict{Row: title, What: t.String(), Path: t.paths(f)}
	if t.bound != 0 {
		v.Target = fmt.Sprintf("%s %g", map[bool]string{false: "≥", true: "≤"}[t.atMost], t.bound)
	}
	values := t.values(f)
	if v.Rounds = len(values); v.Rounds == 0 {
		v.Verdict = failed
		return v
	}
	v.Median, v.Low, v.High = perf.Median(values), perf.Quantile(values, 0.25), perf.Quantile(values, 0.75)
	for _, c := range []cell{t.b, t.a} {
		if why := flaw(c, f[c]); why != "" {
			v.Flaw = fmt.Sprintf("%s in %v", why, c)
		}
	}
	switch {
	case t.bound == 0:
	case v.Flaw != "":
		v.Verdict = missed
	case t.meets(v.Median):
		v.Verdict = holds
	case t.b.base && (t.meets(v.Low) || t.meets(v.High)):
		v.Verdict = level
	case t.b.base:
		v.Verdict = behind
	default:
		v.Verdict = missed
	}
	return v
}

func (v verdict) numbers() (median, quartiles string) {
	if v.Rounds == 0 {
		return "-", "-"
	}
	return units.Digits(v.Median), units.Digits(v.Low) + "–" + units.Digits(v.High)
}

func (v verdict) note() string {
	if v.Flaw == "" {
		return ""
	}
	return " (" + v.Flaw + ")"
}

// ratioRows is the manual's table: what was measured, without the targets.
func ratioRows(verdicts []verdict) [][]string {
	table := [][]string{{"Row", "Figure", "Median", "Quartiles"}}
	for _, v := range verdicts {
		median, quartiles := v.numbers()
		table = append(table, []string{v.Row, v.What, median + v.note(), quartiles})
	}
	return table
}

func verdictRows(verdicts []verdict) [][]string {
	table := [][]string{{"Row", "Figure", "Target", "Median", "Quartiles", "Verdict", "Path"}}
	for _, v := range verdicts {
		median, quartiles := v.numbers()
		table = append(table, []string{v.Row, v.What, v.Target, median, quartiles, v.Verdict + v.note(), v.Path})
	}
	return table
}
