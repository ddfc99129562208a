package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

func TestComparisonHasEveryCellOfTheLibrary(t *testing.T) {
	compared := cells(againstBase(rows))
	for _, c := range cells(rows) {
		want := !slices.Contains(yardsticks, c.transport)
		if got := slices.Contains(compared, c.onBase()); got != want {
			t.Errorf("%s is compared: %v, want %v", c.fullName(), got, want)
		}
	}
}

func TestLessIsBetterButForRates(t *testing.T) {
	for _, c := range []struct {
		target target
		atMost bool
	}{
		{noSlower(rate("xdp", small), usual), false},
		{noSlower(server("xdp", 1), usual), false},
		{noSlower(server("auto", 1000).at(10), cpu), true},
		{noSlower(roundTrip("xdp"), usual), true},
		{noSlower(benchmark("MaxDelay"), wait), true},
		{noSlower(idle, coreShare), true},
	} {
		if c.target.atMost != c.atMost {
			t.Errorf("%v: less is better: %v, want %v", c.target, c.target.atMost, c.atMost)
		}
	}
}

// This binary stands in for the base's tool, behind a script that notes each start.
func TestComparisonRunsTheBasesPrograms(t *testing.T) {
	dir := t.TempDir()
	script := func(name, body string) string {
		file := filepath.Join(dir, name)
		nettest.Check(t, os.WriteFile(file, []byte("#!/bin/sh\n"+body+"\n"), 0o700))
		return file
	}
	self, err := os.Executable()
	nettest.Check(t, err)
	starts := filepath.Join(dir, "starts")
	script("xdpfab", fmt.Sprintf(`echo "$@" >>%q; exec %q "$@"`, starts, self))
	script("cost.test", "echo 'BenchmarkCost 1 20 ns/op'")
	o := options{rounds: 2, duration: 30 * time.Millisecond, base: dir, cost: script("today", "echo 'BenchmarkCost 1 30 ns/op'")}

	chosen := againstBase([]row{{beside: []cell{rate("xdp", small), benchmark("Send")}}})
	wanted := cells(chosen)
	rep := newReport(chosen, wanted, measure(t.Context(), wanted, o))
	if len(rep.Failures) > 0 || len(rep.Targets) != 2 {
		t.Fatalf("the failures are %q, and the verdicts %+v", rep.Failures, rep.Targets)
	}
	if v := rep.Targets[0]; v.What != "xdp ÷ base" || v.Rounds != 2 || v.Median <= 0 || v.Path != "rings" {
		t.Errorf("the rate's verdict is %+v", v)
	}
	if v := rep.Targets[1]; v.What != "time: Send ÷ base" || v.Median != 1.5 || v.Verdict != behind {
		t.Errorf("the benchmark's verdict is %+v", v)
	}
	started, err := os.ReadFile(starts)
	nettest.Check(t, err)
	if want := "perf --agent\nperf --agent\n"; string(started) != want {
		t.Errorf("the base's tool was started with %q, want %q", started, want)
	}
}
