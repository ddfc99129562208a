package batch

import (
	"errors"
	"net/netip"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/connect"
)

// Gate keeps a flow off the rings until a firewall is known to let it through. Its methods
// take paths that are Direct, and run under the queue's lock.
type Gate interface {
	// Admitted reports whether the flow may take the ring. Call
	// [Queue.Reconsider] whenever a true answer may have become false.
	Admitted(path *connect.Path) bool
	// Attempt counts a datagram that the socket carries for want of that.
	Attempt(path *connect.Path)
}

// way is how one datagram leaves.
type way uint8

const (
	byRing way = iota
	bySocket
	notYet
)

// choice remembers that choose has opened a ring to the datagrams that fit it.
type choice struct {
	version      uint64 // of the queue; the choice holds while they are equal
	link, member int
	gated        bool // it holds for one flow only
	peer, from   netip.AddrPort
}

// SetGate puts a gate before the rings, or with nil takes it away.
func (q *Queue) SetGate(g Gate) {
	q.gate = g
	q.Reconsider()
}

// Reconsider makes the queue choose the lane afresh for the next datagram.
func (q *Queue) Reconsider() { q.version++ }

// chosen reports that choose would say byRing, and that the ring is q.ring.
func (q *Queue) chosen(path *connect.Path, size int) bool {
	c := &q.choice
	return size < path.Fits && c.version == q.version && c.link == path.Interface && c.member == path.Member &&
		(!c.gated || c.peer == path.Peer && c.from == path.From())
}

// choose is the one place that decides between the lanes. With byRing it makes
// q.ring the path's. Its error says that the datagram cannot leave by any lane.
func (q *Queue) choose(path *connect.Path, size int, o Options) (way, error) {
	l := q.laneOf(path.Interface, path.Member)
	if l == nil || path.Fits == 0 {
		return bySocket, nil
	}
	if size >= path.Fits {
		return l.around(), nil
	}
	if q.gate != nil && !q.gate.Admitted(path) {
		q.gate.Attempt(path)
		return bySocket, nil
	}
	if q.runs.onSocket {
		if w := q.afterRun(path, size, o.has(Exact)); w != byRing {
			return w, nil
		}
	}
	switch err := l.open(); {
	case errors.Is(err, syscall.ETIMEDOUT): // the device is stuck, for any socket
		return notYet, err
	case errors.Is(err, ErrReopening) && !o.has(NoWait): // waiting keeps the order
		return notYet, nil
	case err != nil:
		return bySocket, nil
	}
	q.ring = l
	q.choice = choice{q.version, path.Interface, path.Member, q.gate != nil, path.Peer, path.From()}
	return byRing, nil
}

// around is choose's answer for a datagram that is too long for l, amid others that take it.
func (l *ringLane) around() way {
	q := l.q
	if l.tail != l.flushed {
		q.Flush()
	}
	l.reclaim()
	if l.due() || l.SeveralQueues && l.freed != l.settled {
		l.watch()
		return notYet
	}
	q.runs.behind = behind{onSocket: true, joinBy: time.Now().Add(joinPatience)}
	q.Reconsider()
	return bySocket
}
