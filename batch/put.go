package batch

import (
	"slices"

	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/xdp"
)

// Put accepts a datagram for the lane that suits it, and returns its seq. That is 0
// if there is no room even after a flush. It has an error only with [Now].
func (q *Queue) Put(path *connect.Path, p []byte, o Options) (uint64, error) {
	l := q.ring
	if !q.chosen(path, len(p)) || o.Confirm || l.tail == l.limit || len(p)+path.HeaderLen() > l.FrameSize {
		return q.putSlowly(path, p, o)
	}
	if q.runs.allowed && !o.has(NoRun) && q.runs.completes(len(p), o.More) {
		return q.putRun(path, p, o), nil
	}
	i := int(l.tail) & (len(l.slots) - 1)
	s, offset := &l.slots[i], i*l.FrameSize
	s.seq, s.peer = q.stats.Accepted+1, path.Peer
	d := l.desc(l.tail)
	l.tail++
	*d = xdp.Desc{Addr: l.Addr + uint64(offset), Len: uint32(path.Put(l.Frames[offset:], p, o.ECN))}
	if o.More && q.timed && l.tail-l.flushed < l.batch {
		q.stats.Accepted++
		return q.stats.Accepted, nil
	}
	return q.accepted(!o.More || l.tail-l.flushed >= l.batch), nil
}

// putSlowly is Put for every case.
func (q *Queue) putSlowly(path *connect.Path, p []byte, o Options) (uint64, error) {
	w := byRing
	if !q.chosen(path, len(p)) {
		var err error
		if w, err = q.choose(path, len(p), o); err != nil {
			return q.Reject(path.Peer, o, err), nil
		}
	}
	switch w {
	case notYet:
		return 0, nil
	case byRing:
		seq := q.putOnRing(path, p, o)
		if seq == 0 && q.ring.tx == nil { // the flush for room has cost the ring its socket
			return q.putSlowly(path, p, o)
		}
		return seq, nil
	}
	d := datagramOn(path, p)
	d.ECN = o.ECN
	if o.has(Now) && (!o.More || len(p) > path.MaxPayload) {
		return q.Write(&d, o.Confirm)
	}
	seq := q.post(&d, o)
	q.runs.filled = q.runs.onSocket && o.More && q.socket.posted() == 0
	return seq, nil
}

func (q *Queue) putOnRing(path *connect.Path, p []byte, o Options) uint64 {
	if o.has(Exact | NoRun) {
		q.runs.size, q.runs.length = len(p), 0 // the next run begins after it
	} else if q.runs.allowed && q.runs.completes(len(p), o.More) {
		return q.putRun(path, p, o)
	}
	return q.ring.put(path, p, o)
}

// PutBatch accepts the first of ps where that is faster than a Put for each, and
// returns their number. The caller flushes. more says that others follow ps.
func (q *Queue) PutBatch(path *connect.Path, ps [][]byte, more bool) int {
	if !q.chosen(path, len(ps[0])) {
		return q.PutRun(path, ps, Options{More: more}, MinRun)
	}
	if q.runs.allowed {
		if before := beforeRun(ps); len(before) > 0 {
			return q.ring.putEach(path, before)
		}
		if n := q.PutRun(path, ps, Options{More: more}, MinRun); n > 0 || !q.chosen(path, len(ps[0])) {
			return n
		}
	}
	return q.ring.putEach(path, ps)
}

// putEach queues the first of ps that take one frame each, up to a full batch.
func (l *ringLane) putEach(path *connect.Path, ps [][]byte) int {
	most := min(path.Fits-1, l.FrameSize-path.HeaderLen())
	ps = ps[:min(len(ps), int(l.limit-l.tail), int(l.batch-(l.tail-l.flushed)))]
	tail, seq := l.tail, l.q.stats.Accepted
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
	return l.acceptTo(tail)
}

// acceptTo accepts the datagrams that were built before a position, one in each frame.
func (l *ringLane) acceptTo(tail uint32) int {
	n := int(tail - l.tail)
	if n > 0 {
		l.tail = tail
		l.q.stats.Accepted += uint64(n - 1)
		l.q.accepted(tail-l.flushed >= l.batch)
	}
	return n
}

// put makes room, spreads a long frame over several, and marks their slots.
func (l *ringLane) put(path *connect.Path, p []byte, o Options) uint64 {
	length := len(p) + path.HeaderLen()
	need := uint32((length + l.FrameSize - 1) / l.FrameSize)
	if !l.makeRoom(need) {
		return 0
	}
	s := slot{seq: l.q.stats.Accepted + 1, peer: path.Peer, asked: o.Confirm, exact: o.has(Exact)}
	if need == 1 {
		l.add(path.Put(l.frame(l.tail), p, o.ECN), s)
	} else {
		l.scratch = slices.Grow(l.scratch[:0], length)[:length]
		for rest := l.scratch[:path.Put(l.scratch, p, o.ECN)]; len(rest) > 0; {
			n := copy(l.frame(l.tail), rest)
			rest = rest[n:]
			s.continued = len(rest) > 0
			l.add(n, s)
		}
	}
	return l.q.accepted(!o.More || l.tail-l.flushed >= l.batch)
}

func (l *ringLane) makeRoom(frames uint32) bool {
	if l.limit-l.tail < frames {
		l.reclaim()
	}
	if l.limit-l.tail < frames {
		l.q.Flush()
		l.reclaim()
	}
	if l.limit-l.tail < frames {
		l.watch()
		return false
	}
	return true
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
