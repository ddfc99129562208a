//go:build linux

package carrier

import (
	"testing"
	"time"
)

// wait plays one wait for a datagram that comes after gap, and returns its CPU time.
func (a *spinAccount) wait(gap time.Duration) time.Duration {
	budget := a.budget()
	if budget > 0 {
		a.spun(min(gap, budget), gap <= budget)
	}
	if gap <= budget {
		return gap
	}
	a.slept(gap - budget)
	return budget + sleepCost
}

func TestTheDefaultSpinCostsWhatItSaves(t *testing.T) {
	const us = time.Microsecond
	for name, c := range map[string]struct {
		gaps []time.Duration
		most float64 // of the CPU time that always sleeping takes
	}{
		"a stream":            {[]time.Duration{us}, 0.13},
		"bursts":              {[]time.Duration{us, us, us, us, us, us, us, 1000 * us}, 0.4},
		"just within a spin":  {[]time.Duration{40 * us}, 1.03},
		"slow":                {[]time.Duration{1000 * us}, 1.03},
		"pairs":               {[]time.Duration{7 * us, 100 * us}, 1.1},
		"a little too sparse": {[]time.Duration{12 * us}, 1.03},
	} {
		var a spinAccount
		var cpu time.Duration
		const waits = 100_000
		for i := range waits {
			cpu += a.wait(c.gaps[i%len(c.gaps)])
		}
		if share := float64(cpu) / float64(waits*sleepCost); share > c.most {
			t.Errorf("%s: %.2f times the cost of sleeping, want at most %.2f", name, share, c.most)
		}
	}
}
