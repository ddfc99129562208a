package perf

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/units"
)

// Summary is the outcome of a command.
type Summary struct {
	Results     []Result `json:"results"`
	Interrupted bool     `json:"interrupted"`
}

// WriteJSON writes the summary for programs.
func (s Summary) WriteJSON(w io.Writer) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	return enc.Encode(s)
}

// WriteText writes the summary for people: a table for each test, link and size.
func (s Summary) WriteText(w io.Writer) error {
	var b strings.Builder
	if s.Interrupted {
		b.WriteString("\nInterrupted. This is what was measured until then.\n")
	}
	var titles []string
	groups := map[string][]Result{}
	for _, r := range s.Results {
		t := title(r)
		if groups[t] == nil {
			titles = append(titles, t)
		}
		groups[t] = append(groups[t], r)
	}
	for _, t := range titles {
		b.WriteString("\n" + wrap("", t))
		if group := groups[t]; group[0].Throughput != nil {
			b.WriteString(Table(rateRows(group)) + "\n" + Table(costRows(group)) + "\n" + notes(group))
		} else if group[0].RoundTrip != nil {
			b.WriteString(Table(latencyRows(group)) + "\n" + notes(group))
		} else {
			fmt.Fprintf(&b, "  %.3f %% of a core\n", 100*Median(group[0].Rounds))
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func title(r Result) string {
	t := map[agent.Test]string{
		agent.Rate: "Rate", agent.Latency: "Round trip in µs",
	}[r.Test]
	t += fmt.Sprintf(", %v B, %s link", r.Sizes(), r.Link)
	if r.Reverse {
		t += ", from the listener"
	}
	if r.Flows > 1 {
		t += fmt.Sprintf(", %d flows", r.Flows)
	}
	if r.Pace > 0 {
		t += ", paced at " + units.SI(r.Pace) + " messages a second"
	}
	return t
}

// wrap breaks text into lines that fit a terminal.
func wrap(indent, text string) string {
	const columns = 80
	var out string
	line := indent
	for i, word := range strings.Fields(text) {
		if utf8.RuneCountInString(line+word) >= columns {
			out, line = out+line+"\n", indent+"  "
		} else if i > 0 {
			line += " "
		}
		line += word
	}
	return out + line + "\n"
}

// Table aligns rows of cells.
func Table(rows [][]string) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = io.WriteString(w, "  "+strings.Join(row, "\t")+"\n") // a Builder never fails
	}
	_ = w.Flush()
	return b.String()
}

// Spread is half the distance between the quartiles, as a share of the median.
func Spread(values []float64) string {
	if len(values) < 2 {
		return "-"
	}
	return fmt.Sprintf("±%.0f%%", 50*ratio(Quantile(values, 0.75)-Quantile(values, 0.25), Median(values)))
}

// LossText writes the loss as a count and a share.
func (r Result) LossText() string {
	if r.Lost == 0 {
		return "0"
	}
	return fmt.Sprintf("%d (%.3f%%)", r.Lost, 100*r.Loss)
}

func rateRows(group []Result) [][]string {
	rows := [][]string{{"transport", "messages/s", "spread", "bit/s", "lost", "reordered"}}
	for _, r := range group {
		rows = append(rows, []string{r.Transport, units.SI(r.PPS), Spread(r.Rounds), units.SI(r.BPS), r.LossText(), fmt.Sprint(r.Reordered)})
	}
	return rows
}

func costRows(group []Result) [][]string {
	rows := [][]string{{"transport", "packets/s", "jitter µs", "CPU ns tx+rx"}}
	for _, r := range group {
		jitter := "-"
		if r.Jitter > 0 {
			jitter = units.Digits(r.Jitter)
		}
		rows = append(rows, []string{r.Transport, units.SI(r.LinkPPS), jitter, fmt.Sprintf("%.0f+%.0f", r.SendCPU, r.RecvCPU)})
	}
	return rows
}

func latencyRows(group []Result) [][]string {
	rows := [][]string{{"transport", "p50", "spread", "p90", "p99", "p99.9", "max", "lost"}}
	for _, r := range group {
		rows = append(rows, []string{
			r.Transport, units.Digits(r.P50), Spread(r.Rounds), units.Digits(r.P90), units.Digits(r.P99),
			units.Digits(r.P999), units.Digits(r.Max), r.LossText(),
		})
	}
	return rows
}

// compare gives the speed of group[i] as a multiple of each other's, round by round.
func compare(group []Result, i int) string {
	var parts []string
	for _, r := range slices.Concat(group[:i], group[i+1:]) {
		a, b := group[i].Rounds, r.Rounds
		if r.RoundTrip != nil {
			a, b = b, a
		}
		parts = append(parts, units.Digits(Median(Ratios(a, b)))+"× "+r.Transport)
	}
	return fmt.Sprintf("Speed of %s: %s", group[i].Transport, strings.Join(parts, ", "))
}

// notes say how each of a group ran, compare them, and warn of figures that are
// not what they seem.
func notes(group []Result) (out string) {
	add := func(format string, args ...any) { out += wrap("  ", fmt.Sprintf(format, args...)) }
	for _, r := range group {
		add("%s: %s", r.Transport, r.Mode)
	}
	for i, r := range group {
		if len(group) > 1 && (i == 0 || r.Transport == "xdp-poll") {
			add("%s", compare(group, i))
		}
	}
	if slices.ContainsFunc(group, func(r Result) bool { return r.Test == agent.Rate && r.Loss >= MaxLoss }) {
		add("Loss is over 0.1%%: find the rate without loss with --rate.")
	}
	for _, r := range group {
		if float64(r.Sent) < 0.95*r.Pace*r.Seconds-1 {
			add("%s could not keep the pace: it sent %s messages a second. For a pace in bits, give --rate a unit, as in 10Mbit.",
				r.Transport, units.SI(float64(r.Sent)/r.Seconds))
		}
	}
	return out
}

// Line describes a second of a run.
func (i Interval) Line(j agent.Job) string {
	line := fmt.Sprintf("%-8s %3.0f s  %6s", j.Transport, i.End, units.SI(i.PPS))
	if j.Test != agent.Rate {
		return fmt.Sprintf("%s round trips/s  lost %d", line, i.Lost)
	}
	line += fmt.Sprintf(" messages/s  %6s bit/s  lost %d", units.SI(i.PPS*8*j.Sizes().Mean()), i.Lost)
	if i.Jitter > 0 {
		line += "  jitter " + units.Digits(i.Jitter) + " µs"
	}
	if i.Reordered > 0 {
		line += fmt.Sprint("  reordered ", i.Reordered)
	}
	return line
}

// Progress returns a Plan.Begin that keeps one line of w current, and a function
// that clears the line. They do nothing unless w is a terminal.
func Progress(w io.Writer, p Plan) (begin func(int, Case), wipe func()) {
	f, ok := w.(*os.File)
	if ok {
		_, err := unix.IoctlGetTermios(int(f.Fd()), unix.TCGETS)
		ok = err == nil
	}
	show := func(line string) {
		if ok {
			_, _ = f.WriteString("\r\x1b[K" + line) // progress is not worth failing for
		}
	}
	return func(run int, c Case) {
		show(fmt.Sprintf("round %d of %d: %s, %s, %v B", run/len(p.Cases)+1, p.Rounds, c.Job.Transport, c.Job.Test, c.Job.Sizes()))
	}, func() { show("") }
}
