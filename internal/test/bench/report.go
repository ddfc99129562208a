package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/tool/perf"
	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/units"
)

// report is everything that a run found.
type report struct {
	Machine  string    `json:"machine"`
	Rounds   int       `json:"rounds"`
	Seconds  float64   `json:"seconds"`
	Targets  []verdict `json:"targets"`
	Results  []result  `json:"results"`
	Failures []string  `json:"failures,omitzero"`

	figures figures
}

// result is what a cell found.
type result struct {
	Name string `json:"name"`
	perf.Result
	cell cell
}

func newReport(chosen []row, wanted []cell, m *meter) report {
	rep := report{Machine: machine(), Rounds: m.rounds, Seconds: m.duration.Seconds(), figures: m.figures}
	for _, c := range wanted {
		if r, ok := m.figures[c]; ok {
			rep.Results = append(rep.Results, result{c.fullName(), r, c})
		}
		for _, why := range m.failures[c] {
			rep.Failures = append(rep.Failures, c.fullName()+": "+why)
		}
	}
	for _, r := range chosen {
		for _, t := range r.targets {
			rep.Targets = append(rep.Targets, t.judge(r.title, m.figures))
		}
	}
	return rep
}

func (r report) print() {
	fmt.Println(r.method())
	for _, t := range r.tables() {
		if t.name == "ratios" { // the page has them without the targets
			t.rows = verdictRows(r.Targets)
		}
		if len(t.rows) > 1 {
			fmt.Print("\n", perf.Table(t.rows))
		}
	}
	for _, failure := range slices.Compact(slices.Clone(r.Failures)) {
		fmt.Println(failed, failure)
	}
}

func machine() string {
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // the architecture will do
	if m := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); m != nil {
		model = string(m[1])
	}
	if strings.Contains(string(info), " hypervisor") {
		model += " (virtual)"
	}
	var u unix.Utsname
	_ = unix.Uname(&u) // fails only for a bad pointer
	release, _, _ := strings.Cut(unix.ByteSliceToString(u.Release[:]), "-")
	return fmt.Sprintf("%d cores of %s, Linux %s, %s", runtime.NumCPU(), model, release, runtime.Version())
}

func (r report) method() string {
	return fmt.Sprintf("Medians of %d interleaved rounds of %g s on veth; %s.", r.Rounds, r.Seconds, r.Machine)
}

// table is a heading row and the rows below it.
type table struct {
	name string
	rows [][]string
}

func (r report) tables() []table {
	rates := [][]string{{"Size", "Transport", "Messages/s", "Spread", "Packets/s", "CPU ns, sender", "CPU ns, receiver", "Lost", "Reordered", "Path"}}
	trips := [][]string{{"Transport", "p50 µs", "Spread", "p99 µs", "p99.9 µs", "Lost", "Path"}}
	replies := [][]string{{"Server", "Replies/s", "Spread", "CPU ns a reply", "Lost", "Path"}}
	own := [][]string{{"Benchmark", "ns", "Spread"}}
	sorted := slices.SortedStableFunc(slices.Values(r.Results), func(a, b result) int {
		return cmp.Or(a.Size-b.Size, a.MinSize-b.MinSize, cmp.Compare(perf.Median(a.Rounds), perf.Median(b.Rounds)))
	})
	for _, x := range sorted {
		name, spread, lost := x.cell.String(), perf.Spread(x.Rounds), x.LossText()
		switch {
		case x.cell.base: // it shows in the ratios
		case x.Test == agent.Rate:
			rates = append(rates, []string{
				fmt.Sprint(x.Sizes(), " B"), name, units.SI(x.PPS), spread, units.SI(x.LinkPPS),
				units.Digits(x.SendCPU), units.Digits(x.RecvCPU), lost, fmt.Sprint(x.Reordered), path(x.Mode),
			})
		case x.Test == agent.Latency:
			trips = append(trips, []string{name, units.Digits(x.P50), spread, units.Digits(x.P99), units.Digits(x.P999), lost, path(x.Mode)})
		case x.Test == agent.Peers:
			replies = append(replies, []string{name, units.SI(x.PPS), spread, units.Digits(x.RecvCPU), lost, path(x.Mode)})
		case x.Test == cost:
			own = append(own, []string{name, units.Digits(perf.Median(x.Rounds)), spread})
		}
	}
	return []table{{"rates", rates}, {"round trips", trips}, {"replies", replies}, {"cost", own}, {"ratios", ratioRows(r.Targets)}}
}

func (t table) markdown() string {
	lines := []string{}
	for _, row := range t.rows {
		lines = append(lines, "| "+strings.Join(row, " | ")+" |")
	}
	return strings.Join(slices.Insert(lines, 1, strings.Repeat("|---", len(t.rows[0]))+"|"), "\n")
}

// splice replaces what stands between <!-- bench: name --> and <!-- end -->.
func splice(doc, name, text string) (string, error) {
	begin, end := "<!-- bench: "+name+" -->", "<!-- end -->"
	before, rest, _ := strings.Cut(doc, begin)
	_, after, ok := strings.Cut(rest, end)
	if !ok {
		return "", fmt.Errorf("performance.md has no place for the %s: add the lines %s and %s", name, begin, end)
	}
	return before + begin + "\n" + text + "\n" + end + after, nil
}

// publish writes the data, the chart, and the page's tables.
func (r report) publish(dir string) error {
	base := filepath.Join(dir, "performance")
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := cmp.Or(os.WriteFile(base+".json", append(data, '\n'), 0o644), os.WriteFile(base+".svg", r.chart(), 0o644)); err != nil {
		return err
	}
	old, err := os.ReadFile(base + ".md")
	if err != nil {
		return err
	}
	doc, err := splice(string(old), "method", r.method())
	for _, t := range r.tables() {
		if err == nil {
			doc, err = splice(doc, t.name, t.markdown())
		}
	}
	if err != nil {
		return err
	}
	return os.WriteFile(base+".md", []byte(doc), 0o644)
}
