package main

import (
	"fmt"
	"slices"

	"github.com/xdpfab/xdpfab/internal/tool/perf"
	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/units"
)

// The words of a verdict.
const (
	holds  = "holds"
	missed = "MISSED"
	failed = "FAILED"
)

// verdict is a row's subject against one rival.
type verdict struct {
	rival
	ratios []float64 // within each round, where both met the machine under the same load
	word   string    // empty without a target
}

func (r row) lessIsBetter() bool {
	return r.cpu || r.subject.test == agent.Latency || r.subject.test == goBenchmark
}

func (r row) values(f figures, c cell) []float64 {
	if r.cpu {
		return f.each(c, func(s sample) float64 { return s.CPU })
	}
	return f.values(c)
}

// flaw says why the subject's figure does not count, if it does not.
func (r row) flaw(f figures) string {
	samples := f[r.subject]
	switch {
	case len(samples) == 0:
		return ""
	case slices.ContainsFunc(samples, func(s sample) bool { return s.Duplicates > 0 }):
		return "duplicates"
	case slices.ContainsFunc(samples, func(s sample) bool { return s.Reordered > 0 }):
		return "reordering"
	case r.maxLoss > 0 && perf.Median(f.losses(r.subject)) >= r.maxLoss:
		return "loss"
	}
	return ""
}

func (r row) judge(f figures, against rival) verdict {
	v := verdict{rival: against, ratios: r.values(f, r.subject)}
	if against.cell != (cell{}) {
		v.ratios = perf.Ratios(v.ratios, r.values(f, against.cell))
	}
	switch {
	case len(v.ratios) == 0:
		v.word = failed
	case v.target == 0:
	case r.flaw(f) == "" && r.meets(perf.Median(v.ratios), v.target):
		v.word = holds
	default:
		v.word = missed
	}
	return v
}

func (r row) meets(ratio, target float64) bool {
	if r.lessIsBetter() {
		return ratio <= target
	}
	return ratio >= target
}

// figure writes the median of c with its unit.
func (r row) figure(f figures, c cell) string {
	values := r.values(f, c)
	if len(values) == 0 {
		return "-"
	}
	switch median := perf.Median(values); {
	case c.test == agent.Latency:
		return units.Digits(median) + " µs"
	case r.cpu, c.unit == "ns/op":
		return units.Digits(median) + " ns"
	case c.test == goBenchmark:
		return units.Digits(median) + "×"
	default:
		return units.SI(median) + "/s"
	}
}

// lost writes the median and the worst of c's rounds.
func (f figures) lost(c cell) string {
	losses := f.losses(c)
	if len(losses) == 0 || c.test == goBenchmark {
		return ""
	}
	if slices.Max(losses) == 0 {
		return "0"
	}
	return fmt.Sprintf("%.2f–%.2f %%", 100*perf.Median(losses), 100*slices.Max(losses))
}
