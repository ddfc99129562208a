package endpoint

import (
	"math"
	"time"

	"github.com/xdpfab/xdpfab/internal/valve"
)

const (
	// passWait outlasts the way of a datagram from the program to the socket. One that the
	// count says is still to come gets longPassWait, as GRO can hold it for a tick.
	passWait, longPassWait = 250 * time.Microsecond, 2 * time.Millisecond
	// The pause before a try to reopen doubles while the socket has more than mostSpilled.
	firstPause, longestPause = time.Millisecond, 8 * time.Millisecond
	mostSpilled              = 2048
)

// tries paces reopen.
type tries struct {
	due, pause time.Duration
	lossy      bool          // the kernel may have dropped some of what was passed
	obliged    bool          // the last try met that flag
	missedAt   time.Duration // since when the count has been short at each try, or 0
	overload   overload
}

// reopen opens closed valves where the count does not: it is in doubt, or a stream never
// leaves a moment with nothing on its way. It runs before a read of the socket.
//
// It empties the socket into the spill, opens, and goes on spilling for as long as an
// older datagram may come. The rings wait for those. All that happens within one receive,
// as the socket cannot tell those datagrams from what a later closing passes.
func (o *order) reopen(sleeper bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	t, at := &o.tries, now()
	// Nothing may wake the reader for a later try.
	urgent := t.overload.shedding.Load() || sleeper && !t.obliged
	if at < t.due && !urgent {
		return
	}
	o.unsettled.Store(false) // first, as AddRing may set it
	flags := o.count()
	if !flags.Clear() {
		o.unsettled.Store(true)
	}
	if flags&valve.Closed == 0 || !o.mayOpen() {
		return
	}
	t.due = at + max(t.pause, firstPause)
	t.lossy = t.lossy || flags&(valve.Strayed|valve.Obliged) != 0
	t.obliged = o.wasObliged()
	if t.obliged { // a flow that keeps needing the kernel would close the valve again at once
		t.overload.reset(o)
		return
	}
	overflows := t.overload.look(o) || t.overload.shedding.Load()
	t.lossy = t.lossy || overflows
	for n := 0; n < mostSpilled && o.in.kept.Load() < maxLeftovers/2; {
		o.count()
		counted := o.passed
		spilled := o.spillOnce()
		if spilled == 0 {
			if !overflows && o.awaitsStraggler(counted) {
				return
			}
			o.openAndSettle(counted)
			t.pause, t.missedAt = 0, 0
			t.lossy = false
			return
		}
		n += spilled
	}
	t.pause = min(2*max(t.pause, firstPause), longestPause)
}

// awaitsStraggler follows a read that found the socket empty, and reports whether the valves
// are to stay closed for now. GRO keeps a flow's last datagram until the next poll, and a
// busy CPU can put that off for longer than settle may wait.
func (o *order) awaitsStraggler(counted int64) bool {
	t := &o.tries
	if o.heard >= counted {
		t.lossy = false
		return false
	}
	if t.missedAt == 0 {
		t.missedAt = now()
	}
	return now()-t.missedAt < frameWait
}

func (o *order) wasObliged() (was bool) {
	for s, v := range o.rings {
		if s.place.state&valve.Obliged != 0 {
			was = v.WasObliged() || was
		}
	}
	return was
}

// spillOnce moves to the spill what one system call brings, and returns how much that is.
func (o *order) spillOnce() int {
	var taken copies
	r := o.in
	c := &r.companion
	for more := true; more; more = c.feed.Done() {
		ms := c.feed.Read(MaxLoan, nil)
		if len(ms) == 0 {
			break
		}
		for i, m := range ms {
			taken.push(r, m, c.describe(i))
		}
	}
	r.spill.setBehind(false)
	r.spill.add(taken)
	o.heard += int64(len(taken.messages))
	return len(taken.messages)
}

// openAndSettle follows a read that found the socket empty. counted is passed before that.
func (o *order) openAndSettle(counted int64) {
	spill := &o.in.spill
	var opened []*Source
	for s, v := range o.rings {
		if s.place.state&valve.Closed != 0 {
			s.after.Store(math.MaxUint64)
			o.note(s, v.Open())
			opened = append(opened, s)
		}
	}
	sure := now() >= o.doubtUntil && !o.tries.lossy
	if !sure {
		o.heard = counted
	}
	spill.border = o.settle(spill.end()+uint64(o.passed-o.heard), sure)
	for _, s := range opened {
		s.after.Store(spill.border)
	}
	o.in.Wake()
}

// settle spills what was passed before the opening, and returns where in the spill that
// ends. expected is where it would by the count, which may be sure or a guess.
func (o *order) settle(expected uint64, sure bool) (border uint64) {
	spill, start := &o.in.spill, now()
	border = spill.end()
	for closedAgain := false; ; {
		waited := now() - start
		o.spillOnce()
		closedAgain = closedAgain || !o.count().Clear()
		end := spill.end()
		if closedAgain {
			border = max(border, min(end, expected))
		} else {
			border = end
		}
		switch {
		case end >= expected && sure:
			return border
		case end >= expected && waited >= passWait:
			return border
		case waited >= longPassWait:
			o.heard += int64(expected - end) // the kernel has dropped them
			return border
		}
	}
}
