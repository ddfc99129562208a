package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/interop/internal/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) {
	if os.Getenv(roleVar) != "" {
		main()
	}
	testenv.Main(m)
}

func TestEveryProgramRunsAndIsPublished(t *testing.T) {
	t.Setenv("GORACE", "atexit_sleep_ms=0") // or each process takes a second to end
	text, err := os.ReadFile("../../../docs/performance.md")
	rig.Check(t, err)
	page := filepath.Join(t.TempDir(), "performance.md")
	rig.Check(t, os.WriteFile(page, text, 0o600))
	rig.Check(t, run(options{rounds: 1, duration: 20 * time.Millisecond, page: page}))
	text, err = os.ReadFile(page)
	rig.Check(t, err)
	_, table, _ := strings.Cut(string(text), "Medians of 1 interleaved rounds of 0.02 s")
	for _, p := range programs {
		if !strings.Contains(table, "| "+p.title+" |") {
			t.Errorf("the page lacks %s", p.title)
		}
	}
}

// Round by round the ratios are 3, 0.5 and 0.9. That of the medians is 1.5.
func TestRatiosAreTakenWithinRounds(t *testing.T) {
	found := results{
		{0, socket}: {{rate: 1}, {rate: 2}, {rate: 10}},
		{0, zero}:   {{rate: 3}, {rate: 1}, {rate: 9}},
	}
	if l := found.lines()[1]; median(l.rates) != 0.9 || !l.missed() {
		t.Errorf("got %+v", l)
	}
}
