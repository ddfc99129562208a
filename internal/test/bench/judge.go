package main

import (
	"fmt"

	"github.com/xdpfab/xdpfab/internal/tool/perf"
	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/units"
)

// figures are the results by cell.
type figures map[cell]perf.Result

func cellOf(r perf.Result) cell {
	return cell{test: r.Test, transport: r.Transport, link: r.Link, size: r.Size, peers: r.Peers}
}

// verdict is a target beside what was measured.
type verdict struct {
	Row    string  `json:"row"`
	What   string  `json:"what"`
	Target string  `json:"target"`
	Median float64 `json:"median"`
	Low    float64 `json:"q1"`
	High   float64 `json:"q3"`
	Holds  bool    `json:"holds"`
	Lossy  bool    `json:"lossy"`
}

// judge takes the median of the ratios within each round, where both cells met
// the machine under the same load.
func (t target) judge(title string, f figures) verdict {
	a, b := f[t.a], f[t.b]
	v := verdict{Row: title, What: fmt.Sprintf("%v ÷ %v", t.a, t.b), Lossy: max(a.Loss, b.Loss) >= perf.MaxLoss}
	values := perf.Ratios(a.Rounds, b.Rounds)
	switch {
	case t.b == cell{}:
		v.What = "% of a core"
		for _, share := range a.Rounds {
			values = append(values, 100*share)
		}
	case t.p99:
		v.What, values = "p99: "+v.What, perf.Ratios(a.P99s, b.P99s)
	case t.a.test == agent.Latency:
		v.What = "p50: " + v.What
	}
	v.Median, v.Low, v.High = perf.Median(values), perf.Quantile(values, 0.25), perf.Quantile(values, 0.75)
	v.Target, v.Holds = fmt.Sprintf("≥ %g", t.bound), v.Median >= t.bound
	if t.atMost {
		v.Target, v.Holds = fmt.Sprintf("≤ %g", t.bound), v.Median <= t.bound
	}
	v.Holds = v.Holds && !v.Lossy
	return v
}

func (v verdict) quartiles() string { return units.Digits(v.Low) + "–" + units.Digits(v.High) }

// ratioRows is the manual's table: what was measured, without the targets.
func ratioRows(verdicts []verdict) [][]string {
	table := [][]string{{"Row", "Figure", "Median", "Quartiles"}}
	for _, v := range verdicts {
		table = append(table, []string{v.Row, v.What, units.Digits(v.Median), v.quartiles()})
	}
	return table
}

func verdictRows(verdicts []verdict) [][]string {
	table := [][]string{{"Row", "Figure", "Target", "Median", "Quartiles", "Verdict"}}
	for _, v := range verdicts {
		word := "holds"
		if v.Lossy {
			word = "MISSED: loss"
		} else if !v.Holds {
			word = "MISSED"
		}
		table = append(table, []string{v.Row, v.What, v.Target, units.Digits(v.Median), v.quartiles(), word})
	}
	return table
}
