package endpoint

import (
	"runtime"
	"sync/atomic"
)

// socketState is what the socket has beyond any Source.
type socketState struct {
	pauses atomic.Int32
	spill  spill
}

// pollSocket returns the socket if it had something, and is now lent. Where a ring has
// datagrams that have to be read before those, it returns that ring.
func (r *receiver) pollSocket(want request, sleeper bool) *Source {
	c := &r.companion
	for {
		was, ok := c.claimFor(sleeper)
		if !ok {
			return nil
		}
		// A read straight into the caller's memory could not wait for its turn.
		ordered := len(*r.polled.Load()) > 0
		some := c.to != len(c.batch) || r.readSocket(want, ordered, sleeper)
		if !some {
			r.setSocketBusy(false)
			if r.spill.unread() { // in a pause, and no event of the socket's will tell of it
				r.setSocketBusy(true)
			}
			c.unclaim(was, false)
			return nil
		}
		r.setSocketBusy(true)
		var older *Source
		if ordered {
			older = r.order.older()
		}
		if older == nil {
			c.lend(want, was)
			return c
		}
		c.unclaim(was, false)
		if was, ok = older.claimFor(sleeper); !ok {
			return nil
		}
		if older.takeClaimed(want, was) {
			return older
		}
	}
}

func (r *receiver) setSocketBusy(busy bool) {
	if r.socketBusy.Load() != busy {
		r.socketBusy.Store(busy)
	}
}

// readSocket gives the socket's Source its next batch, if there is one. ordered says that
// there are other sources.
func (r *receiver) readSocket(want request, ordered, sleeper bool) bool {
	if r.pauses.Load() > 0 {
		return false
	}
	if !ordered {
		return r.readOldest(want)
	}
	if r.order.unsettled.Load() && !r.spill.some.Load() {
		r.order.reopen(sleeper)
	}
	if !r.readOldest(request{limit: want.limit}) {
		return false
	}
	r.order.mark()
	return true
}

// readOldest reads what the Feed has begun, then the spill, and then the socket itself.
func (r *receiver) readOldest(want request) bool {
	c := &r.companion
	if r.spill.behind.Load() || !r.spill.some.Load() {
		if c.read(want) {
			r.order.heard += int64(len(c.batch))
			return true
		}
		r.spill.setBehind(false)
		if !r.spill.some.Load() {
			return false
		}
	}
	c.batch, c.to = r.spill.lend(r, max(want.limit, 1)), 0
	return true
}

// socketDone follows the reading of each of the socket's batches.
func (r *receiver) socketDone() (more bool) {
	if r.spill.lending > 0 {
		r.spill.done()
		more = true
	} else {
		more = r.companion.feed.Done()
		r.spill.setBehind(more)
	}
	if r.spill.unread() {
		return true
	}
	if r.order.unsettled.Load() {
		r.order.reopenByCount()
	}
	return more
}

// socketHasMore reports whether datagrams that were taken from the socket may be unread.
func (r *receiver) socketHasMore() bool {
	c := &r.companion
	was, ok := c.claim()
	if !ok {
		return true
	}
	more := c.to != len(c.batch) || r.spill.unread()
	c.unclaim(was, false)
	return more
}

// PauseSocket runs fn while nobody else reads the socket.
func (r *receiver) PauseSocket(fn func()) {
	r.copying.Lock()
	defer r.copying.Unlock()
	r.PauseReceivers(fn)
}

// PauseReceivers runs fn while no receiver reads the socket. A ring's Feed may call it.
func (r *receiver) PauseReceivers(fn func()) {
	defer r.Wake()
	r.pauses.Add(1)
	defer r.pauses.Add(-1)
	for r.companion.state.Load()&polling != 0 {
		runtime.Gosched()
	}
	fn()
}
