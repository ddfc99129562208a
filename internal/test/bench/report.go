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
	"github.com/xdpfab/xdpfab/internal/tool/perf/units"
)

// report is everything that a run found.
type report struct {
	Machine  string              `json:"machine"`
	Base     string              `json:"base,omitzero"`
	Rounds   int                 `json:"rounds"`
	Seconds  float64             `json:"seconds"`
	Samples  map[string][]sample `json:"samples"`
	Failures []string            `json:"failures,omitzero"`

	sections []section
	figures  figures
}

func newReport(chosen []section, base string, m *meter) report {
	rep := report{
		Machine: machine(), Base: base, Rounds: m.rounds, Seconds: m.duration.Seconds(),
		Samples: map[string][]sample{}, sections: chosen, figures: m.figures,
	}
	for _, c := range cells(chosen) {
		rep.Samples[c.String()] = m.figures[c]
		for _, why := range m.failures[c] {
			rep.Failures = append(rep.Failures, c.String()+": "+why)
		}
	}
	return rep
}

func (r report) print() {
	fmt.Println(r.method())
	for _, s := range r.sections {
		if len(s.rows) > 0 {
			fmt.Print("\n", perf.Table(s.verdicts(r.figures)))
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
	text := fmt.Sprintf("Medians of %d interleaved rounds of %g s on veth; %s.", r.Rounds, r.Seconds, r.Machine)
	if r.Base != "" {
		text += fmt.Sprintf(" Base is %s.", r.Base)
	}
	return text
}

// verdicts is the table for the terminal: a line for each subject, and one for each of its rivals.
func (s section) verdicts(f figures) [][]string {
	table := [][]string{{s.name, "Figure", "Lost", "Path", "Ratio", "Quartiles", "Target", "Verdict"}}
	for _, r := range s.rows {
		table = append(table, []string{r.title, r.figure(f, r.subject), f.lost(r.subject), f.paths(r.subject), "", "", "", r.flaw(f)})
		for _, against := range r.rivals {
			v := r.judge(f, against)
			var ratio, quartiles, target string
			if len(v.ratios) > 0 {
				ratio = units.Digits(perf.Median(v.ratios))
				quartiles = units.Digits(perf.Quantile(v.ratios, 0.25)) + "–" + units.Digits(perf.Quantile(v.ratios, 0.75))
			}
			if v.target != 0 {
				target = fmt.Sprintf("%s %g", map[bool]string{false: "≥", true: "≤"}[r.lessIsBetter()], v.target)
			}
			table = append(table, []string{"  ÷ " + v.name(), r.figure(f, v.cell), f.lost(v.cell), f.paths(v.cell), ratio, quartiles, target, v.word})
		}
	}
	return table
}

// markdown is the table for the page: a line for each subject, with missed targets in bold.
func (s section) markdown(f figures) string {
	lines := []string{"| Work | xdpfab | Lost | Against |", "|---|---|---|---|"}
	for _, r := range s.rows {
		var ratios []string
		for _, against := range r.rivals {
			v := r.judge(f, against)
			var text string
			if v.cell != (cell{}) && len(v.ratios) > 0 {
				text = units.Digits(perf.Median(v.ratios)) + "× " + v.name()
			}
			if v.word == missed {
				text = "**" + strings.TrimSpace(fmt.Sprintf("%s (target %g)", text, v.target)) + "**"
			}
			if text != "" {
				ratios = append(ratios, text)
			}
		}
		figure := r.figure(f, r.subject)
		if flaw := r.flaw(f); flaw != "" {
			figure += ", with " + flaw
		}
		lines = append(lines, fmt.Sprintf("| %s | %s | %s | %s |", r.title, figure, f.lost(r.subject), strings.Join(ratios, ", ")))
	}
	return strings.Join(lines, "\n")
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
	for _, s := range r.sections {
		if err == nil {
			doc, err = splice(doc, s.name, s.markdown(r.figures))
		}
	}
	if err != nil {
		return err
	}
	return os.WriteFile(base+".md", []byte(doc), 0o644)
}
