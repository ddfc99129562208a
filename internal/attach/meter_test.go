//go:build linux

package attach

import (
	"testing"
	"time"
)

func TestTheMeterWantsLastingTraffic(t *testing.T) {
	for name, c := range map[string]struct {
		datagrams int
		every     time.Duration
		busyAfter time.Duration // or 0 for never
	}{
		"twice the rate":             {64, 3200 * time.Microsecond, 32 * time.Millisecond},
		"half the rate":              {64, 12800 * time.Microsecond, 0},
		"bursts that make the rate":  {1000, 50 * time.Millisecond, 50 * time.Millisecond},
		"huge bursts with long gaps": {1_000_000, time.Second, 0},
	} {
		var m meter
		var got time.Duration
		for at := time.Duration(0); at < 5*time.Second && got == 0; at += c.every {
			if m.add(c.datagrams, time.Hour+at) {
				got = at
			}
		}
		if got != c.busyAfter {
			t.Errorf("%s: busy after %v, want %v", name, got, c.busyAfter)
		}
	}
}
