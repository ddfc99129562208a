package session

import (
	"github.com/xdpfab/xdpfab/internal/layer"
)

// SendTo is Send for a message whose completion is to have to.Context.
func (s *Session) SendTo(p []byte, to *layer.Dest, flags layer.Flags) (uint64, error) {
	if to.Context == 0 {
		return s.Send(p, to.Local, to.ECN, flags)
	}
	s.contexts.Note(s.stats.Accepted+1, to.Context, s.oldest)
	seq, err := s.Send(p, to.Local, to.ECN, flags)
	if err != nil {
		s.contexts.Undo()
	}
	return seq, err
}

// oldest returns the lowest seq that may yet get a completion.
func (s *Session) oldest() uint64 {
	seq := s.stats.Accepted + 1
	if s.out.packets.len() > 0 {
		seq = s.out.packets.first().first
	}
	if s.flights.len() > 0 {
		seq = min(seq, s.flights.first().first)
	}
	if s.requests.len() > 0 {
		seq = min(seq, s.requests.first().seq)
	}
	return seq
}
