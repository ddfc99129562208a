package main

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/tool/perf"
	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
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
	const native = "AF_XDP native, copy"
	a, b := rate("auto", mixed), rate("udp", mixed)
	for name, c := range map[string]struct {
		target target
		flaw   perf.Result // of a
		median float64
		want   string
	}{
		"met":            {atLeast(3, a, b), perf.Result{}, 3, holds},
		"missed":         {atLeast(3.1, a, b), perf.Result{}, 3, missed},
		"below":          {atMost(3, a, b), perf.Result{}, 3, holds},
		"above":          {atMost(2.9, a, b), perf.Result{}, 3, missed},
		"of a sum":       {atMost(1.5, a, b).plus(b), perf.Result{}, 1.5, holds},
		"only shown":     {shown(a, b), perf.Result{}, 3, ""},
		"within noise":   {noSlower(a, usual), perf.Result{}, 0.8, level},
		"slower":         {noSlower(b, usual), perf.Result{}, 0.5, behind},
		"no result":      {atLeast(1, a, idle), perf.Result{}, 0, failed},
		"with loss":      {atLeast(1, a, b), perf.Result{Loss: perf.MaxLoss}, 3, missed},
		"reordered":      {atLeast(1, a, b), perf.Result{Throughput: &perf.Throughput{Reordered: 1}}, 3, missed},
		"fallen back":    {atLeast(1, a, b), perf.Result{Throughput: &perf.Throughput{}, Mode: "kernel path"}, 3, missed},
		"fell back once": {atLeast(1, a, b), perf.Result{Throughput: &perf.Throughput{}, Mode: addMode(addMode(native, "kernel path"), native)}, 3, missed},
		"past the rings": {atLeast(1, a, b), perf.Result{Throughput: &perf.Throughput{}, Mode: native + " to " + native + ", mostly through its socket"}, 3, missed},
		"on the rings":   {atLeast(1, a, b), perf.Result{Throughput: &perf.Throughput{}, Mode: native}, 3, holds},
	} {
		// Round by round the ratios of a to b are 3, 2 and 4. That of the medians is 2.
		c.flaw.Rounds = []float64{3, 4, 40}
		f := figures{
			a: c.flaw, b: {Rounds: []float64{1, 2, 10}},
			a.onBase(): {Rounds: []float64{2, 5, 80}}, b.onBase(): {Rounds: []float64{2, 4, 20}},
		}
		if v := c.target.judge("", f); v.Median != c.median || v.Verdict != c.want {
			t.Errorf("%s: %+v", name, v)
		}
	}
}

// The whole matrix runs, briefly. A script takes the place of today's Go
// benchmarks, and fails one of them.
func TestRunPublishes(t *testing.T) {
	dir := t.TempDir()
	base, script := filepath.Join(dir, "performance"), filepath.Join(dir, "cost")
	page, err := os.ReadFile("../../../docs/performance.md")
	nettest.Check(t, err)
	nettest.Check(t, os.WriteFile(base+".md", page, 0o600))
	nettest.Check(t, os.WriteFile(script, []byte(`#!/bin/sh
case $2 in *Copy$) ns=10 ;; *Recv$) ns=21.5 ;; *Recv6$) exit 1 ;; *) ns=25.0 ;; esac
printf 'BenchmarkCost-2 \t 100 \t %s ns/op\n' $ns
`), 0o700))
	if err := run(t.Context(), options{rounds: 1, duration: 30 * time.Millisecond, cost: script, out: dir}); err == nil {
		t.Error("a cell failed, and the run did not")
	}

	read := func(ext string) []byte {
		data, err := os.ReadFile(base + ext)
		nettest.Check(t, err)
		return data
	}
	var rep report
	nettest.Check(t, json.Unmarshal(read(".json"), &rep))
	if want := len(cells(rows)) - 1; len(rep.Results) != want || len(rep.Failures) != attempts {
		t.Errorf("%d results, want %d; the failures are %q", len(rep.Results), want, rep.Failures)
	}
	for _, r := range rep.Results {
		if r.Rounds[0] <= 0 || r.Received == 0 && r.Test != cost && r.Test != agent.Idle {
			t.Errorf("%s measured nothing: %+v", r.Name, r)
		}
	}
	if line := "| time: Send ÷ Copy | 2.50 | 2.50–2.50 |\n"; !strings.Contains(string(read(".md")), line) {
		t.Errorf("the page lacks %q", line)
	}
	printed := verdictRows(rep.Targets)
	for _, want := range [][]string{
		{"time: SendTo ÷ Send", "≤ 1.5", "1.00", "1.00–1.00", holds},
		{"time: Recv ÷ Copy", "≤ 2", "2.15", "2.15–2.15", missed},
		{"time: Recv6 ÷ Recv", "≤ 1.2", "-", "-", failed},
	} {
		if !slices.ContainsFunc(printed, func(row []string) bool { return slices.Equal(row[1:6], want) }) {
			t.Errorf("the targets lack %q: %q", want, printed)
		}
	}
	var svg struct {
		Texts []string `xml:"text"`
	}
	nettest.Check(t, xml.Unmarshal(read(".svg"), &svg))
	if !slices.Contains(svg.Texts, "10000 peers") || strings.Contains(string(read(".svg")), "NaN") {
		t.Errorf("the chart is incomplete: %q", svg.Texts)
	}
}
