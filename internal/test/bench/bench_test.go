package main

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) {
	if slices.Equal(os.Args[1:], agentArgs) {
		main()
		return
	}
	testenv.Main(m)
}

func TestJudge(t *testing.T) {
	a, b := mixedStream, mixedStream.on("mmsg")
	for name, c := range map[string]struct {
		row     row
		against rival
		flaw    sample // in two of a's three rounds
		want    string
	}{
		"met":            {against: rival{b, 3}, want: holds},
		"missed":         {against: rival{b, 3.1}, want: missed},
		"below":          {row: row{cpu: true}, against: rival{b, 3}, want: holds},
		"above":          {row: row{cpu: true}, against: rival{b, 2.9}, want: missed},
		"without a cell": {against: rival{target: 4}, want: holds},
		"only shown":     {against: rival{b, 0}},
		"no result":      {against: rival{polled, 1}, want: failed},
		"little loss":    {row{maxLoss: littleLoss}, rival{b, 1}, sample{Loss: noLoss}, holds},
		"much loss":      {row{maxLoss: littleLoss}, rival{b, 1}, sample{Loss: littleLoss}, missed},
		"reordered":      {against: rival{b, 1}, flaw: sample{Reordered: 1}, want: missed},
		"doubled":        {against: rival{b, 1}, flaw: sample{Duplicates: 1}, want: missed},
	} {
		of := func(s sample, value float64) sample {
			s.Value, s.CPU = value, value
			return s
		}
		// Round by round the ratios of a to b are 3, 2 and 4. That of the medians is 2.
		f := figures{
			a: {of(c.flaw, 3), of(c.flaw, 4), of(sample{}, 40)},
			b: {of(sample{}, 1), of(sample{}, 2), of(sample{}, 10)},
		}
		c.row.subject = a
		if v := c.row.judge(f, c.against); v.word != c.want {
			t.Errorf("%s: %+v", name, v)
		}
	}
}

func TestOnlyTheReleaseHasTargets(t *testing.T) {
	r := mixedRows()[0]
	if got := r.withBase(release).rivals[0]; !got.base || got.target != 2 {
		t.Errorf("against the release: %+v", got)
	}
	if got := r.withBase("0000000").rivals[0]; !got.base || got.target != 0 {
		t.Errorf("against another commit: %+v", got)
	}
}

// The whole matrix runs, briefly. This binary stands in for the base's tool, behind a
// script that notes each start. Other scripts take the place of the Go benchmarks, and one fails.
func TestRunPublishes(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) { nettest.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700)) }
	read := func(name string) string {
		data, err := os.ReadFile(filepath.Join(dir, name))
		nettest.Check(t, err)
		return string(data)
	}
	page, err := os.ReadFile("../../../docs/performance.md")
	nettest.Check(t, err)
	self, err := os.Executable()
	nettest.Check(t, err)
	write("performance.md", string(page))
	write("commit", release+"0000\n")
	write("xdpfab", fmt.Sprintf("#!/bin/sh\necho \"$@\" >>%q/starts; exec %q \"$@\"\n", dir, self))
	write("cost.test", "#!/bin/sh\ncase $2 in *Post$) echo 'B 1 35.0 ns/op' ;; *) echo 'B 1 50 ns/op' ;; esac\n")
	write("setup.test", "#!/bin/sh\nexit 1\n")
	if err := run(t.Context(), options{rounds: 1, duration: 20 * time.Millisecond, tests: dir, base: dir, out: dir}); err == nil {
		t.Error("a cell failed, and the run did not")
	}

	var rep report
	nettest.Check(t, json.Unmarshal([]byte(read("performance.json")), &rep))
	chosen, err := choose("", release)
	nettest.Check(t, err)
	if want := len(cells(chosen)); len(rep.Samples) != want || len(rep.Failures) != attempts {
		t.Errorf("%d cells, want %d; the failures are %q", len(rep.Samples), want, rep.Failures)
	}
	for name, samples := range rep.Samples {
		if name != "BenchmarkPoller" && (len(samples) != 1 || samples[0].Loss == 1) {
			t.Errorf("%s measured nothing: %+v", name, samples)
		}
	}
	for _, text := range []string{"| 35.0 ns |  | **0.70× CostEcho (target 0.65)** |\n", "× base", "Base is " + release + "."} {
		if !strings.Contains(read("performance.md"), text) {
			t.Errorf("the page lacks %q", text)
		}
	}
	if !strings.HasPrefix(read("starts"), "perf --agent\nperf --agent\n") {
		t.Errorf("the base's tool was started with %q", read("starts"))
	}
	var svg struct {
		Texts []string `xml:"text"`
	}
	nettest.Check(t, xml.Unmarshal([]byte(read("performance.svg")), &svg))
	if !slices.Contains(svg.Texts, "xdpfab, Coalesce") || strings.Contains(read("performance.svg"), "NaN") {
		t.Errorf("the chart is incomplete: %q", svg.Texts)
	}
}
