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
	if slices.Equal(os.Args[1:], []string{agentArg}) {
		main()
		return
	}
	testenv.Main(m)
}

func TestJudge(t *testing.T) {
	a, b := rate("xdp", 64, plain), rate("udp", 64, plain)
	for name, c := range map[string]struct {
		target target
		loss   float64
		holds  bool
	}{
		"met":       {atLeast(3, a, b), 0, true},
		"missed":    {atLeast(3.1, a, b), 0, false},
		"below":     {atMost(3, a, b), 0, true},
		"above":     {atMost(2.9, a, b), 0, false},
		"with loss": {atLeast(1, a, b), perf.MaxLoss, false},
	} {
		// Round by round the ratios are 3, 2 and 4. That of the medians is 2.
		f := figures{a: {Rounds: []float64{3, 4, 40}}, b: {Rounds: []float64{1, 2, 10}, Loss: c.loss}}
		if v := c.target.judge("", f); v.Median != 3 || v.Holds != c.holds {
			t.Errorf("%s: %+v", name, v)
		}
	}
}

// The whole matrix runs, briefly, with a script in place of the Go benchmarks.
func TestRunPublishes(t *testing.T) {
	dir := t.TempDir()
	base, script := filepath.Join(dir, "performance"), filepath.Join(dir, "cost")
	page, err := os.ReadFile("../../../docs/performance.md")
	nettest.Check(t, err)
	nettest.Check(t, os.WriteFile(base+".md", page, 0o600))
	nettest.Check(t, os.WriteFile(script, []byte(`#!/bin/sh
printf 'BenchmarkCost%s-2 \t 100 \t %s ns/op\n' Copy 10 Send 25.0 Recv 21.5
`), 0o700))
	nettest.Check(t, run(t.Context(), options{rounds: 1, duration: 50 * time.Millisecond, cost: script, out: dir}))

	read := func(ext string) []byte {
		data, err := os.ReadFile(base + ext)
		nettest.Check(t, err)
		return data
	}
	var rep report
	nettest.Check(t, json.Unmarshal(read(".json"), &rep))
	for _, r := range rep.Results {
		if r.Rounds[0] <= 0 || r.Received == 0 && r.Test != cost && r.Test != agent.Idle {
			t.Errorf("the %s test of %v measured nothing: %+v", r.Test, cellOf(r), r)
		}
	}
	for _, line := range []string{"| Send ÷ Copy | 2.50 | 2.50–2.50 |\n", "| Recv ÷ Copy | 2.15 | 2.15–2.15 |\n"} {
		if !strings.Contains(string(read(".md")), line) {
			t.Errorf("the page lacks %q", line)
		}
	}
	printed := verdictRows(rep.Targets)
	for _, want := range [][]string{{"Send ÷ Copy", "≤ 3", "2.50", "2.50–2.50", "holds"}, {"Recv ÷ Copy", "≤ 2", "2.15", "2.15–2.15", "MISSED"}} {
		if !slices.ContainsFunc(printed, func(row []string) bool { return slices.Equal(row[1:], want) }) {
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
