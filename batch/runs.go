package batch

import (
	"net/netip"
	"time"

	"github.com/xdpfab/xdpfab/connect"
)

// In copy mode the kernel builds a packet for each frame of the ring, and only one for
// a whole GSO send. So a run, equal-sized datagrams to one peer, takes the socket.
//
// The lanes must not overtake each other. A run leaves the ring only when the ring is
// ahead of it. The ring bypasses the qdisc, so what follows a run takes the socket too,
// until the host has let go of all that the socket sent.
const (
	// MinRun is the length from which GSO beats the ring, whatever the receiver.
	MinRun = 8
	// MaxRun is the most segments in a GSO send, since Linux 6.9.
	MaxRun = 128
	// runPatience is how long an Exact datagram waits for the ring behind a run. Then
	// it follows the run through the socket.
	runPatience = time.Second
	// joinPatience is how long a new ring waits behind the socket. Under a steady stream
	// that may never be empty, so the sender then pauses, for as long again at most.
	joinPatience = 20 * time.Millisecond
)

// runs is a queue's state of them.
type runs struct {
	allowed      bool
	size, length int  // of the latest datagrams on the ring that had one size and More
	cut          bool // the last run was too long for one send, so its rest may be short
	behind
}

// behind is the state of a ring that has to stay behind the socket.
type behind struct {
	onSocket bool           // the host may still hold what the socket sent
	peer     netip.AddrPort // of the last run, while more may join it
	filled   bool           // its batch left for being full, not for a flush
	trailing bool           // others have followed it through the socket
	waiting  time.Time      // since when an Exact datagram has waited, or zero
	joinBy   time.Time      // when the sender pauses for a new ring, or zero
	paused   time.Time      // since when it has, or zero
}

// AllowRuns says whether runs may leave the rings for the socket.
func (q *Queue) AllowRuns(allowed bool) { q.runs.allowed = allowed }

// completes counts a datagram for the ring, and reports whether it may make a run.
func (r *runs) completes(size int, more bool) bool {
	if size != r.size {
		r.size, r.length = size, 0
	}
	r.length++
	complete := r.length == MinRun
	if complete || !more {
		r.length = 0
	}
	return complete
}

// putRun queues a datagram on the ring, and moves the run that it completes to the socket.
func (q *Queue) putRun(path *connect.Path, p []byte, o Options) uint64 {
	l, more := q.ring, o.More
	o.More = true
	seq := l.put(path, p, o)
	if seq == 0 {
		return 0
	}
	if n := l.runLength(path.HeaderLen()); n < MinRun && more { // a flush came between, or they are for several peers
		q.runs.length = n
	} else if n == MinRun && q.gains(l, path, len(p)) && l.recall(path, len(p), o.ECN) {
		q.noteRun(path, len(p))
	}
	if !more {
		q.Flush()
	}
	return seq
}

// gains reports whether GSO is better than the ring for a run of this size. The socket
// would give this host a copy of what goes to a group, which the ring does not. And
// while it waits for some next hop, nothing would tell when the run has left.
func (q *Queue) gains(l *ringLane, path *connect.Path, size int) bool {
	return !l.ZeroCopy && size > 0 && !path.Peer.Addr().IsMulticast() &&
		q.cfg.Socket.TakesGSO(path.Interface, size) && !q.cfg.Socket.AwaitsNextHop()
}

func (q *Queue) noteRun(path *connect.Path, size int) {
	r := &q.runs
	r.size, r.length = size, 0
	r.behind = behind{onSocket: true, peer: path.Peer, waiting: r.waiting}
	q.Reconsider()
}

// afterRun is choose's answer for a datagram that could take the ring, while the
// socket's may still be on their way out.
func (q *Queue) afterRun(path *connect.Path, size int, exact bool) way {
	r, posted := &q.runs, q.socket.posted() > 0
	filled := r.filled
	r.filled = false
	switch {
	case exact:
	case r.allowed && path.Peer == r.peer && (size == r.size && filled || size <= r.size && posted):
		if size < r.size { // a GSO send may end in a shorter one
			r.peer = netip.AddrPort{}
		}
		return bySocket
	case r.trailing && posted:
		return bySocket
	}
	r.peer = netip.AddrPort{}
	if posted {
		q.Flush()
	}
	return q.rejoin(exact)
}

// rejoin is afterRun for a datagram that is no part of the socket's batch.
func (q *Queue) rejoin(exact bool) way {
	r := &q.runs
	overdue := !r.joinBy.IsZero() && time.Now().After(r.joinBy)
	if q.socket.posted() == 0 && (!q.cfg.Socket.Holding() || overdue && q.cfg.Socket.AwaitsNextHop()) {
		*r = runs{allowed: r.allowed}
		return byRing
	}
	if overdue && r.pausesToJoin() {
		return notYet
	}
	r.trailing = true
	if !exact || q.cfg.Socket.AwaitsNextHop() {
		return bySocket
	}
	if r.waiting.IsZero() {
		r.waiting = time.Now()
	}
	if time.Since(r.waiting) < runPatience {
		return notYet
	}
	return bySocket
}

// pausesToJoin reports whether the sender is to wait on for the socket to run empty. If that
// takes too long, as behind a slow qdisc, the stream stays with the socket for a while.
func (b *behind) pausesToJoin() bool {
	now := time.Now()
	if b.paused.IsZero() {
		b.paused = now
	}
	if now.Sub(b.paused) < joinPatience {
		return true
	}
	b.joinBy, b.paused = now.Add(runPatience), time.Time{}
	return false
}

// runLength counts the datagrams that begin ps and have one size, up to limit.
func runLength(ps [][]byte, limit int) int {
	n := 1
	for n < min(len(ps), limit) && len(ps[n]) == len(ps[0]) {
		n++
	}
	return n
}

// beforeRun cuts ps short of its first run, or of where it has stopped looking for one.
func beforeRun(ps [][]byte) [][]byte {
	const farEnough = 64
	at := 0
	for at < min(len(ps), farEnough) {
		n := runLength(ps[at:], MinRun)
		if n == MinRun {
			break
		}
		at += n
	}
	return ps[:at]
}

// PutRun gives the socket the run that begins ps, without a copy, if that is its best
// way. It returns how many it accepted, and leaves every other case to Put. Of
// datagrams that could take a ring, it takes no fewer than least.
func (q *Queue) PutRun(path *connect.Path, ps [][]byte, o Options, least int) (n int) {
	if q.runs.cut {
		least = 2
	}
	q.runs.cut = false
	if len(ps) < 2 || len(ps[0]) != len(ps[1]) || len(ps[0]) > path.MaxPayload || path.Unresolved || q.socket.posted() > 0 {
		return 0
	}
	size := len(ps[0])
	d := datagramOn(path, nil)
	d.ECN = o.ECN
	l := q.laneOf(path.Interface, path.Member)
	if l == nil || size >= path.Fits {
		if l != nil && path.Fits > 0 && l.around() != bySocket {
			return 0
		}
		return q.writeRun(&d, ps, runLength(ps, MaxRun), o.More)
	}
	if q.runs.allowed && runLength(ps, least) == least && q.gains(l, path, size) && (q.gate == nil || q.gate.Admitted(path)) {
		n = l.passBy(path, &d, ps, o.More)
		q.runs.cut = n > 0 && n < len(ps) && len(ps[n]) == size
	}
	return n
}

// passBy is PutRun for datagrams that could take l.
func (l *ringLane) passBy(path *connect.Path, d *Datagram, ps [][]byte, more bool) int {
	q, size := l.q, len(ps[0])
	if q.Pending() {
		q.Flush()
	}
	if !l.ahead() {
		return 0
	}
	// What follows the run goes back to the ring, and so cannot share its system call.
	equal := runLength(ps, MaxRun)
	n := equal
	if n < len(ps) && len(ps[n]) > 0 && len(ps[n]) < size {
		n++
	}
	more = more && n == len(ps)
	n = q.writeRun(d, ps[:n], equal, more)
	if n > 0 || more {
		q.noteRun(path, size)
		q.runs.filled = n == 0 // so that Put posts it, for others to join
	}
	return n
}
