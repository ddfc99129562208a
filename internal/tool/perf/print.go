package perf

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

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
		fmt.Fprintf(&b, "\n%s\n", t)
		if group := groups[t]; group[0].Throughput != nil {
			b.WriteString(Table(rateRows(group)) + verdict(group))
		} else if group[0].RoundTrip != nil {
			b.WriteString(Table(latencyRows(group)) + verdict(group))
		} else {
			fmt.Fprintf(&b, "  %.3f %% of a core\n", 100*Median(group[0].Rounds))
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func title(r Result) string {
	t := map[agent.Test]string{
		agent.Rate: "Rate", agent.Latency: "Round trip in µs", agent.Peers: "Replies of a listener", agent.Idle: "Idle receiver",
	}[r.Test]
	t += fmt.Sprintf(", %d B, %s link", r.Size, r.Link)
	if r.Flows > 1 {
		t += fmt.Sprintf(", %d flows", r.Flows)
	}
	if r.Pace > 0 {
		t += ", paced at " + units.SI(r.Pace) + " a second"
	}
	return t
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

func name(r Result) string {
	if r.Peers > 0 {
		return fmt.Sprintf("%s/%d", r.Transport, r.Peers)
	}
	return r.Transport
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
	rows := [][]string{{"transport", "messages/s", "spread", "packets/s", "bit/s", "lost", "reordered", "CPU ns tx+rx", "mode"}}
	for _, r := range group {
		rows = append(rows, []string{
			name(r), units.SI(r.PPS), Spread(r.Rounds), units.SI(r.LinkPPS), units.SI(r.BPS), r.LossText(),
			fmt.Sprint(r.Reordered), fmt.Sprintf("%.0f+%.0f", r.SendCPU, r.RecvCPU), r.Mode,
		})
	}
	return rows
}

func latencyRows(group []Result) [][]string {
	rows := [][]string{{"transport", "p50", "spread", "p90", "p99", "p99.9", "max", "lost", "mode"}}
	for _, r := range group {
		rows = append(rows, []string{
			r.Transport, units.Digits(r.P50), Spread(r.Rounds), units.Digits(r.P90), units.Digits(r.P99),
			units.Digits(r.P999), units.Digits(r.Max), r.LossText(), r.Mode,
		})
	}
	return rows
}

// verdict compares the first of a group with the others, round by round, and
// warns of figures that are not what they seem.
func verdict(group []Result) string {
	first := group[0]
	var parts []string
	for _, r := range group[1:] {
		a, b := first.Rounds, r.Rounds
		if r.RoundTrip != nil {
			a, b = b, a
		}
		parts = append(parts, units.Digits(Median(Ratios(a, b)))+"× "+name(r))
	}
	var out string
	if len(parts) > 0 {
		out = fmt.Sprintf("  Speed of %s: %s\n", name(first), strings.Join(parts, ", "))
	}
	if slices.ContainsFunc(group, func(r Result) bool { return r.Test == agent.Rate && r.Loss >= MaxLoss }) {
		out += "  Loss is over 0.1%: find the rate without loss with --rate.\n"
	}
	for _, r := range group {
		if float64(r.Sent) < 0.95*r.Pace*r.Seconds-1 {
			out += fmt.Sprintf("  %s could not keep the pace: it sent %s a second.\n", r.Transport, units.SI(float64(r.Sent)/r.Seconds))
		}
	}
	return out
}

// Line describes a second of a run.
func (i Interval) Line(j agent.Job) string {
	head := fmt.Sprintf("%-8s %4.1f-%4.1f s  %7s", j.Transport, i.Start, i.End, units.SI(i.PPS))
	if j.Test != agent.Rate {
		return fmt.Sprintf("%s round trips/s  lost %d", head, i.Lost)
	}
	return fmt.Sprintf("%s messages/s  %7s bit/s  lost %d  reordered %d", head, units.SI(i.PPS*float64(8*j.Size)), i.Lost, i.Reordered)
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
		show(fmt.Sprintf("round %d of %d: %s, %s, %d B", run/len(p.Cases)+1, p.Rounds, c.Job.Transport, c.Job.Test, c.Job.Size))
	}, func() { show("") }
}
