package batch

import (
	"errors"
	"slices"
	"syscall"

	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/xdp"
)

// Put builds the frame of a datagram in the ring. The path must be Direct for
// it. Put returns the seq, or 0 if there is no room even after a flush, or no
// ring.
func (q *Queue) Put(path *connect.Path, p []byte, o Options) uint64 {
	l := q.ring
	if len(p)+path.HeaderLen() > l.FrameSize || l.tail == l.limit || o.Confirm || l.Interface != path.Interface {
		return q.putSlowly(path, p, o)
	}
	i := int(l.tail) & (len(l.slots) - 1)
	s, offset := &l.slots[i], i*l.FrameSize
	s.seq, s.peer = q.stats.Accepted+1, path.Peer
	d := l.desc(l.tail)
	l.tail++
	*d = xdp.Desc{Addr: l.Addr + uint64(offset), Len: uint32(path.Put(l.Frames[offset:], p, o.ECN))}
	if o.More && q.timed && l.tail-l.flushed < l.batch {
		q.stats.Accepted++
		return q.stats.Accepted
	}
	return q.accepted(!o.More || l.tail-l.flushed >= l.batch)
}

// PutMore is Put with More for the first of ps. It returns their number, which
// is 0 if the first has more than most bytes, or needs Put for another reason.
func (q *Queue) PutMore(path *connect.Path, ps [][]byte, most int) int {
	l := q.laneFor(path)
	most = min(most, l.FrameSize-path.HeaderLen())
	ps = ps[:min(len(ps), int(l.limit-l.tail), int(l.batch-(l.tail-l.flushed)))]
	tail, seq := l.tail, q.stats.Accepted
	for _, p := range ps {
		if len(p) > most {
			break
		}
		seq++
		i := int(tail) & (len(l.slots) - 1)
		s, offset := &l.slots[i], i*l.FrameSize
		s.seq, s.peer = seq, path.Peer
		*l.desc(tail) = xdp.Desc{Addr: l.Addr + uint64(offset), Len: uint32(path.Put(l.Frames[offset:], p, 0))}
		tail++
	}
	n := int(tail - l.tail)
	if n > 0 {
		l.tail, q.stats.Accepted = tail, seq-1
		q.accepted(tail-l.flushed >= l.batch)
	}
	return n
}

// HasRing is false while the ring of the last Put has no socket. Each Put tries to
// open one.
func (q *Queue) HasRing() bool { return q.ring.tx != nil }

// putSlowly changes rings, makes room, spreads a long frame over several, and marks slots.
func (q *Queue) putSlowly(path *connect.Path, p []byte, o Options) uint64 {
	l := q.laneFor(path)
	if l.Device == nil {
		return 0
	}
	if l.tx == nil {
		if err := l.reset(); errors.Is(err, syscall.ETIMEDOUT) {
			return q.Reject(path.Peer, o, err) // the device is stuck, for any socket
		} else if err != nil {
			return 0
		}
	}
	length := len(p) + path.HeaderLen()
	need := uint32((length + l.FrameSize - 1) / l.FrameSize)
	if l.limit-l.tail < need {
		l.reclaim()
	}
	if l.limit-l.tail < need {
		q.Flush()
		if l.reclaim(); l.limit-l.tail < need {
			l.watch()
			return 0
		}
	}
	if need == 1 {
		l.add(path.Put(l.frame(l.tail), p, o.ECN), slot{q.stats.Accepted + 1, path.Peer, false, o.Confirm})
	} else {
		l.scratch = slices.Grow(l.scratch[:0], length)[:length]
		for rest := l.scratch[:path.Put(l.scratch, p, o.ECN)]; len(rest) > 0; {
			n := copy(l.frame(l.tail), rest)
			rest = rest[n:]
			l.add(n, slot{q.stats.Accepted + 1, path.Peer, len(rest) > 0, o.Confirm})
		}
	}
	return q.accepted(!o.More || l.tail-l.flushed >= l.batch)
}

func (l *ringLane) offset(position uint32) int {
	return int(position) & (len(l.slots) - 1) * l.FrameSize
}

func (l *ringLane) frame(position uint32) []byte { return l.Frames[l.offset(position):][:l.FrameSize] }

// add queues the frame at the tail.
func (l *ringLane) add(length int, s slot) {
	d := xdp.Desc{Addr: l.Addr + uint64(l.offset(l.tail)), Len: uint32(length)}
	if s.continued {
		d.Options = xdp.Continued
	}
	if s.continued || s.asked {
		l.marked++
	}
	*l.desc(l.tail), *l.at(l.tail) = d, s
	l.tail++
}
