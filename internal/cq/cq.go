// Package cq is the bounded completion queue of an endpoint.
package cq

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
)

// The errors that every layer shares. Package dgram documents them.
var (
	ErrAgain       = fmt.Errorf("no room to send (%w): retry, or leave out DontWait to wait", syscall.EAGAIN)
	ErrFull        = errors.New("no free completion slot: read completions, or raise Config.Completions")
	ErrOverrun     = errors.New("completions were lost: read them more often, or raise Config.Completions")
	ErrUnconfirmed = errors.New("outcome unknown: the datagram may or may not have arrived")
	ErrAborted     = errors.New("the endpoint was released before the datagram left")
)

// Entry is one completion.
type Entry struct {
	Seq     uint64
	Err     error
	Peer    netip.AddrPort
	Missed  uint64 // with ErrOverrun: how many entries did not fit
	Context uint64
}

type slot struct {
	Entry
	reserved bool
}

// Queue holds up to size requested completions and, apart from those, up to
// size failures, so that unread failures never refuse a send.
// It is safe for concurrent use.
type Queue struct {
	watcher atomic.Pointer[func()]

	mu       sync.Mutex
	size     int
	slots    []slot // a ring, grown on demand
	head, n  int
	reserved int    // slots that Reserve claimed, until Cancel or until their entry is taken
	unasked  int    // entries from Push that are in the ring
	missed   uint64 // entries that did not fit since the last ErrOverrun entry was taken
	ahead    int    // entries that come before the overrun entry
	overruns uint64
	ended    error // why no more entries will come
	ready    chan struct{}
}

// New returns an empty queue.
func New(size int) *Queue {
	return &Queue{size: size, ready: make(chan struct{}, 1)}
}

// Reserve claims a slot for a later Fulfil, or reports that none is free.
func (q *Queue) Reserve() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.reserved == q.size {
		return false
	}
	q.reserved++
	return true
}

// Cancel gives back a reserved slot.
func (q *Queue) Cancel() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.reserved--
}

// Fulfil puts e in a slot claimed by Reserve.
func (q *Queue) Fulfil(e Entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.add(slot{e, true})
}

// Push adds an entry that has no reserved slot, such as a failure or an ICMP error.
// Those that do not fit are counted in a single ErrOverrun entry.
func (q *Queue) Push(e Entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.missed == 0 && q.unasked < q.size {
		q.unasked++
		q.add(slot{e, false})
		return
	}
	if q.missed == 0 {
		q.ahead = q.n
	}
	q.missed++
	q.overruns++
}

func (q *Queue) add(s slot) {
	if q.n == len(q.slots) {
		grown := make([]slot, max(8, 2*q.n))
		copy(grown[copy(grown, q.slots[q.head:]):], q.slots[:q.head])
		q.slots, q.head = grown, 0
	}
	q.slots[(q.head+q.n)&(len(q.slots)-1)] = s
	q.n++
	if q.n == 1 {
		q.signal()
		q.Stir()
	}
}

func (q *Queue) signal() {
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// Take removes up to limit entries, oldest first, and hands each to put with
// its index. It never blocks. put must not use the queue.
func (q *Queue) Take(limit int, put func(i int, e Entry)) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := 0
	for ; i < limit && (q.n > 0 || q.missed > 0); i++ {
		put(i, q.pop())
	}
	if q.n > 0 || q.missed > 0 {
		q.signal() // for another waiter
	}
	return i
}

func (q *Queue) pop() Entry {
	if q.missed > 0 {
		if q.ahead == 0 {
			e := Entry{Err: ErrOverrun, Missed: q.missed}
			q.missed = 0
			return e
		}
		q.ahead--
	}
	s := q.slots[q.head]
	q.slots[q.head] = slot{}
	q.head = (q.head + 1) & (len(q.slots) - 1)
	q.n--
	if s.reserved {
		q.reserved--
	} else {
		q.unasked--
	}
	return s.Entry
}

// Wait returns nil once there is something to take, and the cause once the queue
// has ended and is empty.
func (q *Queue) Wait(ctx context.Context) error {
	for {
		q.mu.Lock()
		some, ended := q.n > 0 || q.missed > 0, q.ended
		q.mu.Unlock()
		if ended != nil {
			q.signal() // for the next waiter
		}
		switch {
		case some:
			return nil
		case ended != nil:
			return ended
		}
		select {
		case <-q.ready:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Overruns counts the entries that ever failed to fit.
func (q *Queue) Overruns() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.overruns
}

// Close is End with net.ErrClosed.
func (q *Queue) Close() { q.End(net.ErrClosed) }

// End says why no more entries will come. Those present stay readable.
func (q *Queue) End(cause error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ended = cause
	q.signal()
}
