package endpoint

import (
	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// minSegments is batch.MinRun for a caller that asks for GSO itself. Its peers are
// mostly kernel sockets, which gain sooner.
const minSegments = 3

func (s *sender) SendBatch(ps [][]byte, flags layer.Flags) (n int, last uint64, err error) {
	s.q.Lock()
	defer s.q.Unlock()
	s.routed = true
	var toPeer layer.Dest
	for n < len(ps) {
		if path := s.usable(&toPeer, flags); path != nil {
			if put := s.q.PutBatch(path, ps[n:], flags&layer.More != 0); put > 0 {
				n, last = n+put, s.q.Stats().Accepted
				continue
			}
		}
		seq, err := s.send(ps[n], &toPeer, flags.Of(n, len(ps)))
		if err != nil {
			return n, last, err
		}
		n, last = n+1, seq
	}
	if flags&layer.More == 0 && s.q.Pending() {
		s.q.Flush()
	}
	return n, last, nil
}

// SendRun implements layer.RunSender.
func (s *sender) SendRun(ps [][]byte, to layer.Dest) (n int, last uint64) {
	s.q.Lock()
	defer s.q.Unlock()
	n = s.putRun(ps, &to, batch.MinRun)
	return n, s.q.Stats().Accepted
}

func (s *sender) putRun(ps [][]byte, to *layer.Dest, least int) int {
	path := s.usable(to, 0)
	if path == nil {
		return 0
	}
	return s.q.PutRun(path, ps, batch.Options{ECN: to.ECN}, least)
}

// SendSegments implements layer.Segmenter.
func (s *sender) SendSegments(p []byte, size int, to layer.Dest) (sent int) {
	if s.icmp.pending.Load() != 0 {
		return 0
	}
	s.q.Lock()
	defer s.q.Unlock()
	for least := minSegments; len(p)-sent > size; least = 2 {
		ps := s.segments[:0]
		for rest := p[sent:]; len(rest) > 0 && len(ps) < batch.MaxRun; rest = rest[min(size, len(rest)):] {
			ps = append(ps, rest[:min(size, len(rest))])
		}
		n := s.putRun(ps, &to, least)
		clear(ps)
		s.segments = ps
		if n == 0 {
			break
		}
		sent = min(len(p), sent+n*size)
	}
	return sent
}
