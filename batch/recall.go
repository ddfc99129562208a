package batch

import (
	"bytes"

	"github.com/xdpfab/xdpfab/connect"
)

// RingAhead flushes, and reports whether what the socket sends now stays behind all
// that was put in path's ring. On an interface with several queues the socket may
// take another than the ring's, so there the device has to be done with the frames.
func (q *Queue) RingAhead(path *connect.Path, severalQueues bool) bool {
	if q.Pending() {
		q.Flush()
	}
	return q.laneFor(path).ahead(severalQueues)
}

func (l *ringLane) ahead(severalQueues bool) bool {
	if l.due() || len(l.q.socket.ds) > 0 {
		return false
	}
	if severalQueues {
		l.reclaim()
	}
	return !severalQueues || l.freed == l.settled
}

// Recall moves the last n datagrams that were put on path to the kernel socket, which
// can send them as one. They keep their seqs, and are addressed like d. It does so
// only if RunLength counts them, and RingAhead holds for what came before them,
// which it flushes.
func (q *Queue) Recall(path *connect.Path, d Datagram, n int, severalQueues bool) bool {
	if n < 1 || q.RunLength(path, n, true) < n {
		return false
	}
	l := q.laneFor(path)
	first, headerLen := l.tail-uint32(n), path.HeaderLen()
	length := int(l.desc(first).Len)
	if n >= socketBatch || n*(length-headerLen) > socketBytes {
		return false
	}
	l.flushed, q.socket.due = first, len(q.socket.ds) > 0
	if q.push(); l.tail-l.flushed != uint32(n) || !l.ahead(severalQueues) {
		return false
	}
	for i := first; i != l.tail; i++ {
		d.Data = l.frame(i)[headerLen:length]
		s := l.at(i)
		if q.socket.add(&d, tag{s.seq, s.asked}); s.asked {
			s.asked = false
			l.marked--
		}
	}
	l.tail = first
	return true
}

// RunLength counts, up to limit, the last datagrams in path's ring that are unflushed
// and have the same headers but for the UDP checksum. Those that were put with Confirm
// count only with confirmed.
func (q *Queue) RunLength(path *connect.Path, limit int, confirmed bool) (n int) {
	l := q.laneFor(path)
	for i := l.tail - 1; n < min(limit, int(l.tail-l.flushed)); i, n = i-1, n+1 {
		whole := i == l.flushed || !l.at(i-1).continued
		if !whole || l.at(i).asked && !confirmed || !bytes.HasPrefix(l.frame(i), l.frame(l.tail - 1)[:path.HeaderLen()-2]) {
			break
		}
	}
	return n
}

// Posted is the number of datagrams that wait for the kernel socket.
func (q *Queue) Posted() int { return len(q.socket.ds) - q.socket.next }
