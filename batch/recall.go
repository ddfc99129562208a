package batch

import (
	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/packet"
)

// ahead reports whether what the socket sends now stays behind all that was flushed on
// the ring. On an interface with several queues the socket may take another than the
// ring's, so there the device has to be done with the frames.
func (l *ringLane) ahead() bool {
	if l.due() || l.q.socket.posted() > 0 {
		return false
	}
	if !l.SeveralQueues {
		return true
	}
	l.reclaim()
	return l.freed == l.settled
}

// recall moves the run at the ring's tail to the socket, where its datagrams keep their
// seqs. It does so only if the ring is ahead once it has flushed what came before them.
func (l *ringLane) recall(path *connect.Path, size int, ecn uint8) bool {
	q, first := l.q, l.tail-MinRun
	if MinRun*size > socketBytes {
		return false
	}
	l.flushed = first
	q.socket.due = q.socket.posted() > 0
	q.push()
	if l.tail-l.flushed != MinRun || !l.ahead() {
		return false
	}
	d := datagramOn(path, nil)
	d.ECN = ecn
	for i := first; i != l.tail; i++ {
		d.Data = l.frame(i)[path.HeaderLen():][:size]
		s := l.at(i)
		q.socket.add(&d, tag{s.seq, s.asked})
		if s.asked {
			s.asked = false
			l.marked--
		}
	}
	l.tail = first
	return true
}

// runLength counts, up to MinRun, the last datagrams in the ring that are unflushed,
// not Exact, and whose headers are alike.
func (l *ringLane) runLength(headerLen int) (n int) {
	for i := l.tail - 1; n < min(MinRun, int(l.tail-l.flushed)); i, n = i-1, n+1 {
		whole := i == l.flushed || !l.at(i-1).continued
		if !whole || l.at(i).asked && l.at(i).exact || !packet.Alike(l.frame(i), l.frame(l.tail-1), headerLen) {
			break
		}
	}
	return n
}
