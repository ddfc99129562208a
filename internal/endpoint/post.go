package endpoint

import "github.com/xdpfab/xdpfab/internal/layer"

// Post implements layer.Poster.
func (s *sender) Post(ds []layer.Datagram, flags layer.Flags) (n int, last uint64, err error) {
	var joiner layer.Joiner
	defer joiner.Close()
	s.q.Lock()
	defer s.q.Unlock()
	for n < len(ds) {
		if put := s.gather(ds[n:], flags); put > 0 {
			n, last = n+put, s.q.Stats().Accepted
			continue
		}
		d := &ds[n]
		seq, err := s.postOne(joiner.Join(d.Parts), d, flags.Of(n, len(ds)))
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

func (s *sender) gather(ds []layer.Datagram, flags layer.Flags) int {
	if s.shortcut == (shortcut{}) || flags&^usual != 0 || s.writeBy.Passed() || !s.path.Current() {
		return 0
	}
	return s.q.Gather(s.path, s.shortcut.send > 0, ds, s.note)
}

// postOne spares the socket's datagrams, such as those of a run, a lookup each.
func (s *sender) postOne(p []byte, d *layer.Datagram, flags layer.Flags) (uint64, error) {
	if flags&^usual == 0 && !s.writeBy.Passed() && s.aim(d, len(p)) {
		s.noteContext(d.Context)
		seq, _ := s.q.Put(s.path, p, options(flags, d.ECN)) // which has an error only with AsSocket
		s.keepContext(d.Context, seq)
		if seq != 0 {
			return seq, nil
		}
	}
	return s.send(p, new(layer.DestOf(d)), flags)
}

// aim reports whether a shortcut takes d, and has made s.path its way.
func (s *sender) aim(d *layer.Datagram, size int) bool {
	if size < s.shortcut.reply {
		return d.Peer.Port() != 0 && (s.path.Current() && s.path.Aim(d.Peer, d.Local) || s.changePath(d.Peer, d.Local, size))
	}
	return size < s.shortcut.send && !d.Peer.IsValid() && !d.Local.IsValid() && s.path.Current()
}

func (s *sender) note(seq, context uint64) { s.contexts.Note(seq, context, s.q.Oldest) }

// noteContext precedes a try to accept a datagram, and keepContext follows it.
func (s *sender) noteContext(context uint64) {
	if context != 0 {
		s.note(s.q.Stats().Accepted+1, context)
	}
}

func (s *sender) keepContext(context, seq uint64) {
	if context != 0 && seq == 0 {
		s.contexts.Undo()
	}
}
