//go:build linux

package carrier

import (
	"sync/atomic"
	"time"
)

const (
	// longestSpin is the most that a wait spins by default. It outlasts a peer's waking.
	longestSpin = 50 * time.Microsecond
	// sleepCost is about the CPU time of falling asleep and being woken.
	sleepCost = 8 * time.Microsecond
	// mostCredit lets a stream spin through a few of its sender's pauses.
	mostCredit = 4 * longestSpin
	// trialSleeps is how many sleeps pay for one spin on trial.
	trialSleeps = 256

	// clockSpin is how many looks at the rings go with one at the clock.
	clockSpin = 32
)

// spinAccount keeps the default spin from costing more CPU than it saves. A spin that
// finds a datagram earns the cost of a sleep, and every spin pays for its time.
// Concurrent receivers may lose each other's entries, which does no harm.
type spinAccount struct {
	credit atomic.Int64 // a time.Duration
	sleeps atomic.Uint32
	awake  atomic.Bool // the last spin found a datagram soon
}

// budget is short while datagrams keep coming, as the end of each burst uses it up.
// After a miss the peer may have fallen asleep too, which takes a long spin to mend.
func (a *spinAccount) budget() time.Duration {
	if a.awake.Load() {
		return min(time.Duration(a.credit.Load()), sleepCost)
	}
	return min(time.Duration(a.credit.Load()), longestSpin)
}

// spun books a spin of that length.
func (a *spinAccount) spun(length time.Duration, found bool) {
	if quick := found && length < sleepCost; a.awake.Load() != quick {
		a.awake.Store(quick)
	}
	if found {
		length -= sleepCost
	}
	a.book(-length)
}

func (a *spinAccount) book(amount time.Duration) {
	was := a.credit.Load()
	if credit := min(max(was+int64(amount), 0), int64(mostCredit)); credit != was {
		a.credit.Store(credit)
	}
}

// slept books a sleep of that length. Two peers that both sleep each see the other's
// waking as a long wait. So now and then one spins on trial, and the other, whose next
// sleep is then short, joins in.
func (a *spinAccount) slept(length time.Duration) {
	switch {
	case a.sleeps.Add(1)%trialSleeps == 0:
		a.book(longestSpin)
	case length < sleepCost:
		a.book(sleepCost - length)
	}
}

// spin waits without sleeping, since waking costs tens of microseconds.
func (r *receiver) spin(limit int, turn uint32) *source {
	budget := r.b.opts.Spin
	if budget == 0 {
		budget = r.account.budget()
	}
	if budget <= 0 {
		return nil
	}
	r.closeGate()
	var spent time.Duration
	for i, start := uint32(1), now(); spent < budget; i++ {
		if s := r.poll(limit, turn, i%socketSpin == 0); s != nil {
			r.account.spun(spent, true)
			return s
		}
		if i%clockSpin != 0 && len(*r.polled.Load()) > 0 {
			continue
		}
		if spent = now() - start; r.isShut.Load() || r.ended.Load() != nil || r.readBy.Passed() || r.icmp.pending.Load() != nil {
			break
		}
	}
	r.account.spun(spent, false)
	return nil
}
