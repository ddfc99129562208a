package endpoint

import (
	"testing"
	"time"
)

// wait plays one wait for a datagram that comes after gap, and returns its CPU time.
func (a *spinAccount) wait(gap time.Duration) time.Duration {
	budget := a.budget()
	if gap <= budget {
		a.spun(gap, 1)
		return gap
	}
	a.spun(budget, 0)
	a.slept(gap - budget)
	return budget + sleepCost
}

func TestTheDefaultSpinCostsWhatItSaves(t *testing.T) {
	const us = time.Microsecond
	for name, c := range map[string]struct {
		gaps []time.Duration
		most float64 // of the CPU time that always sleeping takes
	}{
		"a stream":            {[]time.Duration{us}, 0.1},
		"round trips":         {[]time.Duration{6 * us}, 0.51},
		"bursts":              {[]time.Duration{us, us, us, us, us, us, us, 1000 * us}, 0.75},
		"pairs":               {[]time.Duration{7 * us, 100 * us}, 1.05},
		"a little too sparse": {[]time.Duration{15 * us}, 1.03},
		"just within a spin":  {[]time.Duration{40 * us}, 1.03},
		"slow":                {[]time.Duration{1000 * us}, 1.03},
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

func TestTheDefaultSpinEndsWhereOneSleepServesSeveral(t *testing.T) {
	var a spinAccount
	a.book(mostCredit)
	a.noteBatch(backlog)
	for range mostCredit / time.Microsecond {
		a.spun(sharedSleepCost+time.Microsecond, 1)
	}
	if a.budget() != 0 {
		t.Errorf("it still spins for %v", a.budget())
	}
}
