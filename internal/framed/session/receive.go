package session

import (
	"io"
	"slices"

	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// Batch is messages on loan to the application.
type Batch struct {
	Messages []layer.Message
	// Kernel is true if the kernel socket carried all of them.
	Kernel bool
	// Loan is the owner's to use. It stays with the batch when that is reused.
	Loan layer.Loan

	chunk *chunk
	// delivered is the last message's seq if that asked for wire.Delivery. Such a
	// message ends its batch, so that its acknowledgement, which Return sends, does
	// not wait for the application to handle later messages.
	delivered uint64
}

func (s *Session) onData(p *wire.Packet, m *layer.Message, kernel bool) bool {
	first, end := p.Word, p.Word+uint64(p.Count)
	e := &s.peerEnd
	switch {
	case e.marked && end-1 > e.total:
		return false
	case e.ended || first < s.seen.floor() || s.seen.anySeen(first, end):
		s.stats.Dropped += uint64(p.Count)
	case !s.in.put(p, m, kernel):
		s.stats.Dropped += uint64(p.Count)
		s.seen.advance(end - 1)
	default:
		s.seen.admit(first, end)
		if e.marked {
			s.awaitStragglers()
		}
	}
	return true
}

// Readable reports whether Take has messages or an error.
func (s *Session) Readable() bool { return s.in.unread > 0 || s.peerEnd.ended || s.readError() }

// readError is false once the peer has marked its end: its port may close at any
// time after that, and the reader is owed io.EOF.
func (s *Session) readError() bool { return s.pending != nil && !s.peerEnd.marked }

// Take lends up to limit messages of a Readable session, until Return.
func (s *Session) Take(limit int) (*Batch, error) {
	in := &s.in
	switch {
	case in.unread > 0:
	case !s.peerEnd.ended:
		return nil, s.takePending()
	case s.peerEnd.marked:
		return nil, io.EOF
	default:
		return nil, s.fault
	}
	b, c := s.newBatch(min(limit, in.unread)), *in.chunks.first()
	n, viaKernel := 0, 0
	for n < len(b.Messages) && b.delivered == 0 && in.advance(c) {
		got := s.unpack(b, b.Messages[n:])
		n += got
		if in.current.marks&kernelMark != 0 {
			viaKernel += got
		}
	}
	b.Messages, b.Kernel, b.chunk = b.Messages[:n], viaKernel == n, c
	c.users++
	if !in.current.more && c.read == len(c.buf) {
		in.chunks.pop()
		in.held -= cap(c.buf)
		in.release(c)
	}
	in.unread -= n
	in.lent++
	s.stats.Received += uint64(n)
	s.stats.KernelReceived += uint64(viaKernel)
	return b, nil
}

// newBatch returns n messages whose addresses, which never change, are filled in.
func (s *Session) newBatch(n int) *Batch {
	b := s.in.batches.get()
	if b == nil {
		b = new(Batch)
	}
	if cap(b.Messages) < n {
		blank := []layer.Message{{Peer: s.peer.Peer, Local: s.in.local}}
		b.Messages = slices.Clip(slices.Repeat(blank, max(n, 2*cap(b.Messages))))
	}
	b.Messages = b.Messages[:n]
	return b
}

// unpack fills ms, a part of b, from the packet at the cursor.
func (s *Session) unpack(b *Batch, ms []layer.Message) (n int) {
	cur := &s.in.current
	for cur.more && n < len(ms) && b.delivered == 0 {
		r := wire.NextRun(cur.kind, cur.body, len(ms)-n)
		if r.Level == wire.Delivery {
			r.Count, b.delivered = 1, cur.seq
		}
		cur.fill(ms[n:n+r.Count], r)
		end := cur.seq + uint64(r.Count)
		for seq := cur.seq; r.Level == wire.Commit && seq < end; seq++ {
			s.toCommit.add(seq)
		}
		n, cur.seq, cur.body = n+r.Count, end, cur.body[r.Count*r.Stride:]
		if r.Count == 1 && b.delivered == 0 {
			n += cur.fillMixed(ms[n:])
		}
		cur.more = len(cur.body) > 0
	}
	s.in.highestTaken = max(s.in.highestTaken, cur.seq-1)
	return n
}

// fill points ms at the messages of r, which begins at the cursor.
func (c *cursor) fill(ms []layer.Message, r wire.Run) {
	body, seq, ecn := c.body, c.seq, c.marks&ecnMask
	for i := range ms {
		m := &ms[i]
		m.Data, m.Seq, m.ECN = r.Message(body, i), seq+uint64(i), ecn
		m.Stamp = c.arrived // on its own, or it would pass through the stack and stall
	}
}

// fillMixed is the short way for messages that ask for nothing and differ in size, so
// that they make no runs. It moves the cursor past those that it puts in ms.
func (c *cursor) fillMixed(ms []layer.Message) (n int) {
	body, ecn := c.body, c.marks&ecnMask
	for ; n < len(ms); n++ {
		data, rest, ok := wire.NextPlain(body)
		if !ok {
			break
		}
		m := &ms[n]
		m.Data, m.Seq, m.ECN, body = data, c.seq+uint64(n), ecn, rest
		m.Stamp = c.arrived
	}
	c.body, c.seq = body, c.seq+uint64(n)
	return n
}

// Forfeit takes back the last n messages of a batch, which are lost.
func (s *Session) Forfeit(b *Batch, n int) {
	for _, m := range b.Messages[len(b.Messages)-n:] {
		s.toCommit.remove(m.Seq)
	}
	b.delivered = 0
	s.stats.Received -= uint64(n)
	s.stats.Lost += uint64(n)
	if b.Kernel {
		s.stats.KernelReceived -= uint64(n)
	}
}

// Return ends a loan. Only now has the application received all of it.
func (s *Session) Return(b *Batch) {
	s.in.lent--
	if b.delivered != 0 {
		s.acknowledge(wire.Delivery, b.delivered)
	}
	s.in.release(b.chunk)
	b.chunk, b.delivered = nil, 0
	s.in.batches.put(b)
	s.trimLater()
	s.ackIfIdle()
}

// Commit acknowledges a received message if it asked for that.
func (s *Session) Commit(seq uint64) error {
	switch {
	case s.state == over && !s.peerEnd.closed:
		return s.fault
	case s.toCommit.remove(seq):
		s.acknowledge(wire.Commit, seq)
		s.ackIfIdle()
	case seq == 0 || seq > s.in.highestTaken || seq >= s.seen.floor() && !s.seen.anySeen(seq, seq+1):
		return errNotReceived
	}
	return nil
}

// lost counts the missing seqs that can no longer be admitted, so it never falls.
func (s *Session) lost() uint64 {
	if s.peerEnd.ended {
		return max(s.peerEnd.total, s.seen.highest) - s.seen.admitted
	}
	return s.seen.missed
}
