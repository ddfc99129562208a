package endpoint

import (
	"sync/atomic"
	"time"
)

const (
	// longestSpin is the most that a wait spins by default. It outlasts a peer's waking.
	longestSpin = 50 * time.Microsecond
	// sleepCost is about the CPU time of falling asleep and being woken.
	sleepCost = 12 * time.Microsecond
	// sharedSleepCost is a datagram's part of that where the senders do not wait for
	// replies, so that several arrive during one sleep. A backlog is the sign of such
	// traffic, and holds for backlogWaits waits.
	sharedSleepCost       = 5 * time.Microsecond
	backlog, backlogWaits = 3, 2048
	// batchBonus is earned for each further datagram of a batch. A sender of batches is
	// at its limit, and would pay for the waking.
	batchBonus = 400 * time.Nanosecond
	// mostCredit lets a stream spin through a few of its sender's pauses.
	mostCredit = 4 * longestSpin
	// trialSleeps is how many sleeps pay for one spin on trial.
	trialSleeps = 256
	// joinSleeps is how many pay for joining in a peer's trial.
	joinSleeps = 32

	// clockSpin is how many looks at the rings go with one at the clock.
	clockSpin = 32
)

// spinAccount keeps the default spin from costing more CPU than it saves. A spin that
// finds a datagram earns the cost of a sleep, and every spin pays for its time.
// Concurrent receivers may lose each other's entries, which does no harm.
type spinAccount struct {
	credit atomic.Int64 // a time.Duration
	sleeps atomic.Uint32
	joined atomic.Uint32 // sleeps at the last joining
	shared atomic.Int32  // counts down from backlogWaits

	courtesy courtesy
}

func (a *spinAccount) budget() time.Duration { return min(time.Duration(a.credit.Load()), longestSpin) }

// noteBatch is told the size of each.
func (a *spinAccount) noteBatch(n int) {
	if n >= backlog && a.shared.Load() < backlogWaits/2 {
		a.shared.Store(backlogWaits)
	}
}

// saving counts a wait that has ended, and returns what a sleep costs it.
func (a *spinAccount) saving() time.Duration {
	if left := a.shared.Load(); left > 0 {
		a.shared.Store(left - 1)
		return sharedSleepCost
	}
	return sleepCost
}

// spun books a spin of that length, which found that many datagrams.
func (a *spinAccount) spun(length time.Duration, found int) {
	if found > 0 {
		length -= a.saving() + time.Duration(found-1)*batchBonus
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
	switch n, cost := a.sleeps.Add(1), a.saving(); {
	case n%trialSleeps == 0:
		a.book(longestSpin)
	case length < cost && n-a.joined.Load() >= joinSleeps:
		a.joined.Store(n)
		a.book(cost)
	}
}

// spin waits without sleeping, since waking costs tens of microseconds. Unless told to,
// an endpoint without a Sleeper does not, as a socket would not.
func (r *receiver) spin(want request, turn uint32) *Source {
	budget, sleeper := r.spinTime, r.sleeper.Load()
	if budget == 0 && sleeper != nil {
		budget = r.account.budget()
	}
	if budget <= 0 {
		return nil
	}
	if sleeper != nil {
		(*sleeper).Spinning()
	}
	if r.spinTime == 0 {
		r.account.courtesy.yield()
	}
	var spent time.Duration
	for i, start := uint32(1), now(); spent < budget; i++ {
		if s := r.poll(want, turn, i%socketSpin == 0); s != nil {
			r.account.spun(spent, len(s.batch)-s.from)
			return s
		}
		if i%clockSpin != 0 && len(*r.polled.Load()) > 0 {
			continue
		}
		spent = now() - start
		if r.interrupted() || r.atEnd.Load() {
			break
		}
	}
	r.account.spun(spent, 0)
	return nil
}
