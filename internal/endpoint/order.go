package endpoint

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xdpfab/xdpfab/internal/valve"
)

const (
	// frameWait outlasts the way of a frame from the program to its ring, on a stalled CPU too.
	frameWait = 20 * time.Millisecond
	// doubtTime is how long the count of passed datagrams says nothing after it was wrong.
	doubtTime = 100 * time.Millisecond
)

// order makes one queue of the rings and the socket, by two rules.
//
//  1. A batch from the socket waits for what the rings had been given by then. Their
//     valves cannot tell when that is needless, as a detach from outside closes none.
//  2. A ring's valve stays closed until all that was passed has come out of the socket,
//     so none of the ring's frames is newer than what the socket has of its flow.
//
// Nothing tells whether a passed datagram is still on its way up the stack, or was dropped
// there. While as many come out of the socket as were passed, that count says so at once.
// Otherwise time does: see reopen.
type order struct {
	in *receiver
	// unsettled says that a valve may not be Clear.
	unsettled atomic.Bool
	salvaged  atomic.Int64 // is added to heard

	// heard counts the datagrams that came out of the socket. Whoever has its Source may use it.
	heard int64

	mu         sync.Mutex // guards the rest, and keeps the listed rings' memory
	passed     int64      // what the programs gave the socket, since a time when that was heard
	doubtUntil time.Duration
	moves      int // that are under way
	tries      tries
}

// place is what order knows of a ring. Its lock guards it.
type place struct {
	state  valve.State // at the last count
	marked bool        // the socket's batch waits for the ring
	mark   uint32      // until this much credit has come back
}

// rings calls yield for each of those that are listed. It needs mu.
func (o *order) rings(yield func(*Source, *valve.Valve) bool) {
	for _, s := range *o.in.polled.Load() {
		if s.lookout != nil && !yield(s, s.lookout.Valve) {
			return
		}
	}
}

// note counts a ring's newer state.
func (o *order) note(s *Source, state valve.State) {
	o.passed += state.Passed() - s.place.state.Passed()
	s.place.state = state
}

// count reads the valves, and returns their flags together. It needs mu.
func (o *order) count() (flags valve.State) {
	o.heard += o.salvaged.Swap(0)
	for s, v := range o.rings {
		o.note(s, v.State())
		flags |= s.place.state
	}
	if flags&valve.Roamed != 0 { // any ring may have older datagrams, or get the next
		for s, v := range o.rings {
			v.Close()
			o.note(s, v.State())
		}
	}
	if o.heard > o.passed { // the socket has other traffic too
		o.doubt()
		o.heard = o.passed
	}
	return flags
}

func (o *order) doubt() { o.doubtUntil = now() + doubtTime }

// mark follows the reading of each batch from the socket.
func (o *order) mark() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.markLocked()
}

func (o *order) markLocked() {
	if !o.count().Clear() {
		o.unsettled.Store(true)
	}
	for s, v := range o.rings {
		s.place.marked = true
		s.place.mark = v.Taken()
	}
}

// older returns a source that has to be read before the socket's batch, or nil.
func (o *order) older() *Source {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, s := range *o.in.polled.Load() {
		if !s.waits() && (s.lookout == nil || s.place.marked && s.hasUpTo(s.place.mark)) {
			return s
		}
		s.place.marked = false
	}
	return nil
}

// hasUpTo reports whether a ring has frames of those for which that much credit was taken.
// A driver publishes frames after it has handed on later datagrams, so it may wait.
func (s *Source) hasUpTo(taken uint32) bool {
	ring, v := &s.lookout.Ring, s.lookout.Valve
	for end := time.Duration(0); v.Unread(taken) > 0; runtime.Gosched() {
		if end == 0 {
			end = now() + frameWait
		}
		late := now() > end
		if ring.Produced() != ring.Consumed() || late && s.state.Load()%oneMore != idle {
			return true
		}
		if late { // the kernel has dropped them, as it had no free frame
			v.Credit(max(v.Unread(taken), 0))
			return false
		}
	}
	// Frames that came after all have brought their credit back twice.
	if s.place.state&valve.Closed != 0 && v.Unread(taken) < 0 && v.Taken() == taken {
		v.Credit(v.Unread(taken))
	}
	return s.retiring.Load() // its frames are on their way to its leftovers
}

// mayOpen reports that all that is older than the socket's datagrams has been read. It needs mu.
func (o *order) mayOpen() bool {
	for _, s := range *o.in.polled.Load() {
		if s.lookout == nil || s.place.state&valve.Closed != 0 && s.hasUpTo(s.lookout.Valve.Taken()) {
			return false
		}
	}
	return o.moves == 0
}

// reopenByCount opens the valves if all that they passed has been read.
func (o *order) reopenByCount() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.count()
	if o.heard == o.passed && now() >= o.doubtUntil {
		o.openAsCounted()
	}
}

// openAsCounted opens the valves that have passed nothing since the last count.
func (o *order) openAsCounted() {
	o.tries.missedAt = 0
	o.unsettled.Store(false)
	if !o.mayOpen() {
		o.unsettled.Store(true)
		return
	}
	for s, v := range o.rings {
		if !s.place.state.Clear() && !v.OpenFrom(s.place.state) {
			o.unsettled.Store(true)
		}
	}
}

// Settled reports that every ring's valve is open.
func (r *receiver) Settled() bool {
	o := &r.order
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, v := range o.rings {
		if v.State()&valve.Closed != 0 {
			return false
		}
	}
	return true
}
