package session

import "time"

// trimPause is how long a session is idle, at least, before it frees its
// buffers. It does so within twice that.
const trimPause = 500 * time.Millisecond

// trimming keeps a session small: a server or a proxy has many, and most are idle.
type trimming struct {
	next     time.Duration
	messages uint64 // sent and received, at the last look
}

// trimLater follows whatever may have grown a buffer.
func (s *Session) trimLater() {
	if t := &s.trimming; t.next == Never {
		t.next, t.messages = s.cfg.Now()+trimPause, s.stats.Accepted+s.stats.Received
	}
}

func (s *Session) trim(now time.Duration) {
	t := &s.trimming
	if messages := s.stats.Accepted + s.stats.Received; messages != t.messages || s.requests.open > 0 {
		t.next, t.messages = now+trimPause, messages
		return
	}
	t.next = Never
	s.in.spare, s.in.batches, s.out.spare, s.out.run = nil, nil, nil, nil
	if !s.in.current.more {
		s.in.current = cursor{} // it points into a chunk
	}
	s.in.chunks.trim()
	s.out.packets.trim()
	s.flights.trim()
	s.requests.trim()
	s.cfg.Completions.Trim()
	if s.cfg.Trim != nil {
		s.cfg.Trim()
	}
	for i := range s.acks {
		if l := &s.acks[i]; l.next() == Never {
			*l = newAckList(l.kind)
		}
	}
	if len(s.toCommit.young)+len(s.toCommit.old) == 0 {
		s.toCommit = commitSet{}
	}
}
