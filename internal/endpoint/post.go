package endpoint

import "github.com/xdpfab/xdpfab/internal/layer"

// Post implements layer.Poster.
func (s *sender) Post(ds []layer.Datagram, flags layer.Flags) (n int, last uint64, err error) {
	var joiner layer.Joiner
	defer joiner.Close()
	s.q.Lock()
	defer s.q.Unlock()
	for ; n < len(ds); n++ {
		d, f := &ds[n], flags.Of(n, len(ds))
		p := joiner.Join(d.Parts)
		var seq uint64
		if f&^usual == 0 && !s.writeBy.Passed() && s.aim(d, len(p)) {
			s.noteContext(d.Context)
			seq, _ = s.q.Put(s.path, p, options(f, d.ECN)) // which has an error only with AsSocket
			s.keepContext(d.Context, seq)
		}
		if seq == 0 {
			if seq, err = s.send(p, new(d.Dest()), f); err != nil {
				return n, last, err
			}
		}
		last = seq
	}
	return n, last, nil
}

// aim reports whether a shortcut takes d, and has made s.path its way.
func (s *sender) aim(d *layer.Datagram, size int) bool {
	if size < s.shortcut.reply {
		return d.Peer.Port() != 0 && (s.path.Current() && s.path.Aim(d.Peer, d.Local) || s.changePath(d.Peer, d.Local, size))
	}
	return size < s.shortcut.send && !d.Peer.IsValid() && !d.Local.IsValid() && s.path.Current()
}

// noteContext precedes a try to accept a datagram, and keepContext follows it.
func (s *sender) noteContext(context uint64) {
	if context != 0 {
		s.contexts.Note(s.q.Stats().Accepted+1, context, s.q.Oldest)
	}
}

func (s *sender) keepContext(context, seq uint64) {
	if context != 0 && seq == 0 {
		s.contexts.Undo()
	}
}
