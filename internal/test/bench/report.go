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
	Machine string        `json:"machine"`
	Rounds  int           `json:"rounds"`
	Seconds float64       `json:"seconds"`
	Targets []verdict     `json:"targets"`
	Results []perf.Result `json:"results"`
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

func (r report) figures() figures {
	f := figures{}
	for _, result := range r.Results {
		f[cellOf(result)] = result
	}
	return f
}

// table is a heading row and the rows below it.
type table struct {
	name string
	rows [][]string
}

func (r report) tables() []table {
	rates := [][]string{{"Size", "Link", "Transport", "Messages/s", "Spread", "Packets/s", "CPU ns, sender", "CPU ns, receiver", "Lost"}}
	trips := [][]string{{"Transport", "p50 µs", "Spread", "p99 µs", "p99.9 µs", "Lost"}}
	replies := [][]string{{"Peers", "Replies/s", "Spread", "Lost"}}
	own := [][]string{{"Benchmark", "ns a datagram", "Spread"}}
	sorted := slices.SortedStableFunc(slices.Values(r.Results), func(a, b perf.Result) int {
		return cmp.Or(a.Size-b.Size, cmp.Compare(a.Link, b.Link), cmp.Compare(perf.Median(a.Rounds), perf.Median(b.Rounds)))
	})
	for _, x := range sorted {
		spread, lost := perf.Spread(x.Rounds), x.LossText()
		switch x.Test {
		case agent.Rate:
			rates = append(rates, []string{
				fmt.Sprint(x.Size, " B"), x.Link, x.Transport, units.SI(x.PPS), spread, units.SI(x.LinkPPS),
				units.Digits(x.SendCPU), units.Digits(x.RecvCPU), lost,
			})
		case agent.Latency:
			trips = append(trips, []string{x.Transport, units.Digits(x.P50), spread, units.Digits(x.P99), units.Digits(x.P999), lost})
		case agent.Peers:
			replies = append(replies, []string{fmt.Sprint(x.Peers), units.SI(x.PPS), spread, lost})
		case cost:
			own = append(own, []string{x.Transport, units.Digits(perf.Median(x.Rounds)), spread})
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
