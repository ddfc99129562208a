package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
)

// results has each entry's samples, one for each round.
type results map[entry][]sample

// line sums up an entry. Its ratios are to the socket in the same round, and sorted.
type line struct {
	entry
	median      sample
	rates, cpus []float64
}

func (r results) lines() (lines []line) {
	rate := func(s sample) float64 { return s.rate }
	cpu := func(s sample) float64 { return s.cpu }
	for i, p := range programs {
		for _, k := range p.kinds {
			e := entry{i, k}
			if r[e] == nil {
				continue
			}
			sorted := func(value func(own, socket sample) float64) (values []float64) {
				for round, s := range r[e] {
					values = append(values, value(s, r[entry{i, socket}][round]))
				}
				return slices.Sorted(slices.Values(values))
			}
			own := func(of func(sample) float64) float64 {
				return median(sorted(func(s, _ sample) float64 { return of(s) }))
			}
			ratios := func(of func(sample) float64) []float64 {
				return sorted(func(s, socket sample) float64 { return of(s) / of(socket) })
			}
			lines = append(lines, line{e, sample{own(rate), own(cpu), own(func(s sample) float64 { return s.byKernel })}, ratios(rate), ratios(cpu)})
		}
	}
	return lines
}

func median(sorted []float64) float64 { return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2 }

func (l line) missed() bool { return median(l.rates) < programs[l.program].target }

// details is the table for the terminal.
func (r results) details() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "Program\tOn\tk/s\tCPU µs\tBy the kernel\tRate ratio\tRange\tCPU ratio\tTarget\tVerdict")
	for _, l := range r.lines() {
		p := programs[l.program]
		fmt.Fprintf(w, "%s\t%s\t%.1f\t%.2f\t%.2f\t", p.title, l.kind, l.median.rate/1e3, l.median.cpu, l.median.byKernel)
		if l.kind == socket {
			fmt.Fprintln(w, "\t\t\t\t")
			continue
		}
		verdict := map[bool]string{false: "holds", true: "MISSED"}[l.missed()]
		fmt.Fprintf(w, "%.2f\t%.2f–%.2f\t%.2f\t≥ %g\t%s\n", median(l.rates), l.rates[0], l.rates[len(l.rates)-1], median(l.cpus), p.target, verdict)
	}
	_ = w.Flush() // a Builder takes everything
	return text.String()
}

// markdown is the table for the page, with missed targets in bold.
func (r results) markdown(o options) string {
	var text strings.Builder
	fmt.Fprintf(&text, "Medians of %d interleaved rounds of %g s, and their ratios to a socket's.\n\n", o.rounds, o.duration.Seconds())
	text.WriteString("| Program | Rate | Ratio | CPU time for each | Ratio |\n|---|---|---|---|---|\n")
	for _, l := range r.lines() {
		if l.kind == socket {
			continue
		}
		p := programs[l.program]
		title, ratio := p.title, fmt.Sprintf("%.2f×", median(l.rates))
		if l.kind != zero {
			title = fmt.Sprintf("The same with `%s`", l.kind)
		}
		if l.missed() {
			ratio = fmt.Sprintf("**%s (target %g)**", ratio, p.target)
		}
		fmt.Fprintf(&text, "| %s | %.0f k/s | %s | %.1f µs | %.2f× |\n", title, l.median.rate/1e3, ratio, l.median.cpu, median(l.cpus))
	}
	return text.String()
}

func (r results) publish(o options) error {
	const begin, end = "<!-- bench: programs -->\n", "<!-- end -->"
	page, err := os.ReadFile(o.page)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, ok := strings.Cut(rest, end)
	if !ok {
		return fmt.Errorf("%s has no place for the table: add the lines %q and %q", o.page, begin, end)
	}
	return os.WriteFile(o.page, []byte(before+begin+r.markdown(o)+end+after), 0o644)
}
