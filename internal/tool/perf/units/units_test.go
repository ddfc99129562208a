package units

import (
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func parses[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad ...string) {
	t.Helper()
	for s, want := range good {
		if got, err := parse(s); got != want || err != nil {
			t.Errorf("%q is %v, %v; want %v", s, got, err, want)
		}
	}
	for _, s := range append(bad, "", ".", "NaN", "inf", "1e999", "five") {
		if got, err := parse(s); err == nil {
			t.Errorf("%q is %v, want an error", s, got)
		}
	}
}

func TestParse(t *testing.T) {
	parses(t, ParseSize, map[string]int{"64": 64, "1400B": 1400, "1.1k": 1100, "1KiB": 1024, "2 kB": 2000, "1kib": 1024, "1KIB": 1024, "64b": 64}, "-1", "1.5", "64bit", "9G")
	parses(t, ParseRate, map[string]Rate{
		"50k": {5e4, false}, "1.5Mpps": {1.5e6, false}, "1e6": {1e6, false},
		"100Mbit/s": {1e8, true}, "2Gbps": {2e9, true}, "10MB/s": {8e7, true},
		"10mbit": {1e7, true}, "1GBIT/S": {1e9, true}, "50KPPS": {5e4, false}, "10M": {1e7, false}, "1m": {1e6, false}, "8kbps": {8e3, true},
	}, "-1", "10MB", "10mbps", "10MBPS", "10mb/s", "1GB/S")
	parses(t, ParseDuration, map[string]time.Duration{"2": 2 * time.Second, "0.5": 500 * time.Millisecond, "1m": time.Minute, "20MS": 20 * time.Millisecond}, "1d")
}

func TestSI(t *testing.T) {
	for v, want := range map[float64]string{0: "0", 7: "7.00", 999.4: "999", 999.6: "1.00 k", 99960: "100 k", 1254000: "1.25 M", 2.08e10: "20.8 G"} {
		if got := SI(v); got != want {
			t.Errorf("SI(%g) is %q, want %q", v, got, want)
		}
	}
}
