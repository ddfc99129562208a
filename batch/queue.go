// Package batch is a send queue: it gathers datagrams, chooses for each between an
// AF_XDP TX ring and a kernel socket, and gives each exactly one outcome. Most
// programs want package dgram.
//
// # How an outcome is known
//
// AF_XDP's completion ring only says that a frame is free, also if it was dropped. In
// zero-copy mode that is all there is. In copy mode the outcome follows from each kick's
// errno and the ring's consumer index. So:
//
//   - The TX socket is apart from the RX sockets and never polled, as polling transmits
//     and swallows the errno.
//   - At most 32 frames are published, right before their kick. Published frames would
//     leave after the next link-up, so a failed link closes the socket, which alone takes
//     them back.
//   - Kernels before 6.18 publish the index only when the ring runs dry, so a drop leaves
//     its batch unconfirmed. That was seen on 6.1, 6.12, 6.16.3 and 6.17.13, and not on
//     6.18.5.
package batch

import (
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
)

// Outcome is what became of one datagram.
type Outcome struct {
	Seq    uint64
	Peer   netip.AddrPort
	Err    error // nil if it left; it wraps dgram.ErrUnconfirmed if nobody knows
	Asked  bool  // it was accepted with Confirm
	Kernel bool  // it was for the kernel socket
	// Interface is the index of the one that it was to leave by, or 0.
	Interface int
}

// Config says where a Queue sends and reports.
type Config struct {
	// Socket may be nil. Datagrams for it then fail with ENOTSOCK.
	Socket Socket
	// Report gets each failure, and each success that was asked for, with the
	// lock held. It may be nil.
	Report func(Outcome)
	// Held is called, with the lock held, when a datagram begins to wait for a flush.
	// It may be nil.
	Held func()
	// MaxDelay is the longest that a queued datagram waits for a flush.
	// Negative means for ever.
	MaxDelay time.Duration
}

// Options go with one datagram.
type Options struct {
	ECN     uint8
	More    bool // don't flush
	Confirm bool // report a success too
	Manner  Manner
}

// Manner has the rarer Options. They share a byte, as the compiler keeps no struct
// of more than four fields in registers.
type Manner uint8

const (
	// Exact goes with Confirm, and keeps the datagram out of GSO runs, in which a drop
	// cannot be pinned on one datagram.
	Exact Manner = 1 << iota
	// Now has the socket's refusal returned, and not reported, unless More lets the
	// datagram wait for others.
	Now
	// NoWait takes the socket rather than wait for a ring that is being reopened.
	NoWait
	// NoRun keeps the datagram on the ring where it would complete a GSO run.
	NoRun
)

func (o Options) has(m Manner) bool { return o.Manner&m != 0 }

// Stats count outcomes. Transmitted includes KernelSent.
type Stats struct {
	Accepted, Transmitted, Failed, Unconfirmed, KernelSent, Kicks uint64
	// Stalls is how often the ring was given up with frames that the device held.
	Stalls uint64
}

// Queue has a lane for the socket and one for each ring, so that none can stall
// another. A caller holds the lock for every method but Pending, and may guard
// its own state with it.
type Queue struct {
	sync.Mutex
	cfg     Config
	stats   Stats
	lastErr error

	gate    Gate // nil without a firewall to obey
	runs    runs
	choice  choice
	version uint64 // grows whenever choose might give another answer

	rings       []*ringLane
	ring        *ringLane // the one last chosen
	socket      socketLane
	socketFirst bool // it has the older datagram

	pending      atomic.Bool // some datagram has no outcome yet
	timed        bool        // pending, and the delay's alarm is set if there is one
	delay, retry alarm
	backoff      time.Duration
}

const minBackoff, maxBackoff = 100 * time.Microsecond, 10 * time.Millisecond

// New returns a queue that has no ring yet.
func New(cfg Config) *Queue {
	if cfg.Report == nil {
		cfg.Report = func(Outcome) {}
	}
	if cfg.Socket == nil {
		cfg.Socket = noSocket{}
	}
	q := &Queue{cfg: cfg, version: 1}
	q.socket.q = q
	q.delay.action, q.retry.action = q.Flush, q.push
	q.delay.punctual = cfg.MaxDelay > 0 && cfg.MaxDelay < time.Millisecond
	return q
}

// Pending reports whether a datagram still lacks its outcome.
func (q *Queue) Pending() bool { return q.pending.Load() }

// Stats returns the counters.
func (q *Queue) Stats() Stats { return q.stats }

// Oldest returns the lowest seq that has no outcome, which may be the next datagram's.
func (q *Queue) Oldest() uint64 {
	seq := q.stats.Accepted + 1
	for _, l := range q.rings {
		if l.busy() {
			seq = min(seq, l.at(l.settled).seq)
		}
	}
	if l := &q.socket; l.posted() > 0 {
		for _, t := range l.tags[l.next:] { // a run that was recalled can be out of turn
			seq = min(seq, t.seq)
		}
	}
	return seq
}

// LastError returns the cause of the latest outcome that was no success.
func (q *Queue) LastError() error { return q.lastErr }

// Flush hands over what it can without waiting, and retries the rest unaided.
func (q *Queue) Flush() {
	for _, l := range q.rings {
		l.flushed = l.tail
	}
	q.socket.due = q.socket.posted() > 0
	q.push()
}

// push works on what has been flushed. Later datagrams are meant to wait.
func (q *Queue) push() {
	before := q.settled()
	if q.socketFirst {
		q.socket.push()
	}
	due := false
	for _, l := range q.rings {
		l.push()
		due = due || l.due()
	}
	if !q.socketFirst {
		q.socket.push()
	}
	// A slow link, which takes a datagram now and then, is no reason to look more often.
	if q.settled()-before >= window || !due && !q.socket.due {
		q.backoff = 0
	}
	q.notePending()
	if !due && !q.socket.due {
		q.retry.stop()
	} else if !q.retry.armed {
		q.backoff = min(max(2*q.backoff, minBackoff), maxBackoff)
		q.retry.arm(q, q.backoff)
	}
}

// Drained flushes, and reports whether every datagram has its outcome and the
// device has let go of every frame. Detaching could discard those that it holds.
func (q *Queue) Drained() bool {
	q.Flush()
	drained := true
	for _, l := range q.rings {
		drained = l.drained() && drained
	}
	return !q.notePending() && drained
}

// RingDrained is Drained for the Ring with this Interface and Member alone.
func (q *Queue) RingDrained(index, member int) bool {
	q.Flush()
	defer q.notePending()
	l := q.laneOf(index, member)
	return l == nil || l.drained()
}

// Reject accepts a datagram that cannot leave, and fails it at once.
func (q *Queue) Reject(peer netip.AddrPort, o Options, cause error) uint64 {
	q.Flush()
	q.stats.Accepted++
	q.settle(Outcome{Seq: q.stats.Accepted, Peer: peer, Err: cause, Asked: o.Confirm})
	return q.stats.Accepted
}

// Withdraw fails all that is queued for the interface with this index, which may be a
// bond's member. None of it leaves later.
func (q *Queue) Withdraw(index int, cause error) {
	for _, l := range q.rings {
		if l.Interface == index || l.Member != 0 && l.Member == index {
			l.withdraw(cause)
		}
	}
	q.socket.withdraw(func(d *Datagram) bool { return d.Interface == index }, cause)
	q.notePending()
}

// Abort fails all that is queued, and stops the timers. It leaves published
// descriptors to the owner of the Ring, who has to close it.
func (q *Queue) Abort(cause error) {
	q.dropRings(cause)
	q.socket.withdraw(func(*Datagram) bool { return true }, cause)
	q.notePending()
	q.delay.close()
	q.retry.close()
}

// accepted follows the queueing of a datagram.
func (q *Queue) accepted(flush bool) uint64 {
	q.stats.Accepted++
	if flush {
		q.Flush()
		return q.stats.Accepted
	}
	if !q.pending.Load() {
		q.pending.Store(true)
	}
	// A timer left from an earlier datagram only comes sooner, and setting one
	// for every batch would cost more than the early flush.
	if !q.delay.armed && q.cfg.MaxDelay >= 0 {
		q.delay.arm(q, q.cfg.MaxDelay)
	}
	if !q.timed && q.cfg.Held != nil {
		q.cfg.Held()
	}
	q.timed = true
	return q.stats.Accepted
}

func (q *Queue) settled() uint64 { return q.stats.Transmitted + q.stats.Failed + q.stats.Unconfirmed }

func (q *Queue) notePending() bool {
	pending := q.settled() != q.stats.Accepted
	q.timed = false
	if q.pending.Load() != pending {
		q.pending.Store(pending)
	}
	return pending
}

func (q *Queue) settle(o Outcome) {
	switch {
	case o.Err == nil:
		q.stats.Transmitted++
		if !o.Asked {
			return
		}
	case errors.Is(o.Err, cq.ErrUnconfirmed):
		q.stats.Unconfirmed++
		q.lastErr = o.Err
	default:
		q.stats.Failed++
		q.lastErr = o.Err
	}
	q.cfg.Report(o)
}
