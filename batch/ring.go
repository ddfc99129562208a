package batch

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/xdp"
)

// Ring is a TX socket with frames of its own, one for each entry of its ring.
type Ring struct {
	Device
	Interface int    // the index that paths through it name
	Member    int    // theirs too: 0 without a bond
	Frames    []byte // their number is a power of two
	Addr      uint64 // of Frames in the UMEM
	FrameSize int
	ZeroCopy  bool
	// Exact says that the kernel publishes its consumer index after every kick
	// that sent something.
	// Without it a drop may be impossible to pin on one datagram.
	Exact bool
	// BackPressure says that the driver drops a frame when its queue is full, as
	// veth does. Such a frame is then sent again, in order, for a bounded time.
	// The driver must not read frames in place.
	BackPressure bool
	// SeveralQueues says that the kernel socket may send on another queue than the ring.
	SeveralQueues bool
}

// Device is the socket of a Ring.
type Device interface {
	// TX returns the ring, which is empty at first and after Reset. At first it
	// may be nil, to ask for a Reset.
	TX() *xdp.Ring[xdp.Desc]
	// Kick is xdp.Socket.Kick.
	Kick() error
	// Reclaim returns how many frames, up to limit, have completed in a row from
	// the one with index first, which wraps. It counts each completion once.
	Reclaim(first, limit uint32) uint32
	// Reset replaces the socket, which takes back what was published, and
	// forgets all completions. After an error the frames may not be written, until
	// another Reset succeeds. The error is ErrReopening if that is worth waiting for.
	Reset() error
}

// ErrReopening is a Device's word that a new socket is on its way.
var ErrReopening = errors.New("the TX socket is being replaced")

const (
	// window is what one kick takes in copy mode, and so a full batch.
	window = 32
	// zeroCopyBatch spreads the doorbell over more frames.
	zeroCopyBatch = 64
)

// ringLane ties position i to frame i modulo the size.
type ringLane struct {
	Ring
	q       *Queue
	tx      *xdp.Ring[xdp.Desc] // nil while there is no socket
	slots   []slot
	scratch []byte
	moving  []xdp.Desc // requeue's scratch
	batch   uint32

	positions
	marked int // slots that are continued or asked; free ones are neither

	refusal refusal
	lap     lap

	drops   int  // the kernel dropped that many of the published, and has not said which
	touched bool // it may have taken some of them without saying so
	singly  int  // datagrams still to be kicked one at a time

	stalledAt    uint32 // freed+settled when the ring was last seen stuck
	stalledSince time.Time
}

// positions wrap, and freed ≤ settled ≤ published ≤ flushed ≤ tail.
type positions struct {
	freed     uint32 // frames before it may be written again
	settled   uint32 // datagrams before it have their outcome
	published uint32
	flushed   uint32 // tail at the last flush
	tail      uint32
	limit     uint32 // of tail: freed plus the size, or 0 while there is no socket
	skew      uint32 // the TX ring's index less the position: frames that were sent again
}

// slot describes one frame. The last frame of a datagram carries its identity.
type slot struct {
	seq       uint64
	peer      netip.AddrPort
	continued bool
	asked     bool
	exact     bool // only with asked
}

// SetRing gives the queue its ring, in place of any that it had.
func (q *Queue) SetRing(r Ring) {
	q.dropRings(errReplaced)
	q.AddRing(r)
}

var errReplaced = fmt.Errorf("%w: its ring was replaced", cq.ErrAborted)

// AddRing gives the queue a ring for one more interface, or member of a bond.
func (q *Queue) AddRing(r Ring) {
	q.RemoveRing(r.Interface, r.Member, errReplaced)
	l := &ringLane{Ring: r, q: q, tx: r.TX(), slots: make([]slot, len(r.Frames)/r.FrameSize), batch: window}
	if l.tx != nil {
		l.limit = uint32(len(l.slots))
	}
	if r.ZeroCopy {
		l.batch = zeroCopyBatch
	}
	q.rings = append(q.rings, l)
	q.Reconsider()
}

// ChangeLanes precedes a change of which paths are Direct. What follows it does not
// overtake what was accepted before.
func (q *Queue) ChangeLanes() {
	q.Flush()
	if q.stats.KernelSent > 0 || q.socket.posted() > 0 {
		q.runs.behind = behind{onSocket: true, joinBy: time.Now().Add(joinPatience)}
	}
	q.Reconsider()
}

func (q *Queue) dropRings(cause error) {
	for len(q.rings) > 0 {
		q.RemoveRing(q.rings[0].Interface, q.rings[0].Member, cause)
	}
}

// RemoveRing fails all that is queued for the Ring with this Interface and Member,
// and never touches it again. Its owner has to close it.
func (q *Queue) RemoveRing(index, member int, cause error) {
	l := q.laneOf(index, member)
	if l == nil {
		return
	}
	l.fail(cause)
	q.rings = slices.DeleteFunc(q.rings, func(other *ringLane) bool { return other == l })
	q.ring = nil
	q.Reconsider()
	q.notePending()
}

// RingOpen reports whether there is a Ring with this Interface and Member, and it has
// a socket. Like Put, it tries to open a lost one again.
func (q *Queue) RingOpen(index, member int) bool {
	l := q.laneOf(index, member)
	return l != nil && l.open() == nil
}

// open gives the lane a socket, if it has lost its own.
func (l *ringLane) open() error {
	if l.tx != nil {
		return nil
	}
	return l.reset()
}

func (q *Queue) laneOf(index, member int) *ringLane {
	for _, l := range q.rings {
		if l.Interface == index && l.Member == member {
			return l
		}
	}
	return nil
}

func (l *ringLane) drained() bool {
	l.reclaim()
	if l.freed != l.tail {
		l.watch()
	}
	return l.freed == l.tail
}

func (l *ringLane) busy() bool { return l.settled != l.tail }

// due reports whether a flushed datagram still lacks its outcome.
func (l *ringLane) due() bool { return l.settled != l.flushed }

func (l *ringLane) at(position uint32) *slot { return &l.slots[position&uint32(len(l.slots)-1)] }

func (l *ringLane) desc(position uint32) *xdp.Desc { return l.tx.At(position + l.skew) }

// publish hands the kernel whole datagrams: one, and more up to limit frames.
func (l *ringLane) publish(limit uint32) {
	end := l.published + min(limit, l.flushed-l.published)
	for end != l.published && l.at(end-1).continued {
		end--
	}
	if end == l.published && end != l.flushed {
		end = l.endOf(end)
	}
	l.published = end
	l.tx.Publish(end + l.skew)
}

// settleTo gives the datagrams that end before a position the same outcome.
func (l *ringLane) settleTo(end uint32, err error) {
	for ; l.settled != end && (err != nil || l.marked > 0); l.settled++ {
		s := l.at(l.settled)
		if !s.continued {
			l.q.settle(Outcome{Seq: s.seq, Peer: s.peer, Err: err, Asked: s.asked, Interface: l.Interface})
		}
		if s.continued || s.asked {
			s.continued, s.asked = false, false
			l.marked--
		}
	}
	l.q.stats.Transmitted += uint64(end - l.settled)
	l.settled = end
}

// reclaim frees completed frames. In zero-copy mode that is also the outcome.
func (l *ringLane) reclaim() {
	end := l.settled
	if l.ZeroCopy {
		end = l.published
	}
	if l.freed == end {
		return
	}
	n := l.Reclaim(l.freed, end-l.freed)
	l.freed, l.limit = l.freed+n, l.limit+n
	if l.ZeroCopy {
		l.settleTo(l.freed, nil)
	}
}
