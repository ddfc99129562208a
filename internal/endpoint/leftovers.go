package endpoint

import (
	"bytes"
	"runtime"

	"github.com/xdpfab/xdpfab/internal/layer"
)

// maxLeftovers bounds the bytes that are kept from retired sources, for a program
// that does not read while attachments come and go. Each message counts
// leftoverCost beside its data.
const maxLeftovers, leftoverCost = 64 << 20, 128

// leftovers is the Feed of what was unread in a retired source.
type leftovers struct {
	source   Source
	messages []layer.Message
	controls [][]byte // of each message
	lent     [][]byte // of those of the last Read
}

// giveWay takes a retired source out of the list. With keep, its leftovers take its place.
func (r *receiver) giveWay(s *Source, keep bool) {
	var rest *Source
	if keep {
		r.copying.Lock()
		rest = r.copyUnread(s)
		r.copying.Unlock()
	}
	r.replace(s, rest)
	r.ready.CompareAndSwap(s, nil)
	r.Wake()
}

// Salvage has what a kernel socket's feed holds read later, by the endpoint's receivers.
func (r *receiver) Salvage(feed Feed) {
	if rest := r.copyUnread(&Source{in: r, kernel: true, feed: feed}); rest != nil {
		r.replace(nil, rest)
		r.Wake()
	}
}

// PauseSocket runs fn while no receiver reads the socket.
func (r *receiver) PauseSocket(fn func()) {
	s := &r.companion
	defer r.Wake()
	r.copying.Lock()
	defer r.copying.Unlock()
	s.paused.Store(true)
	defer s.paused.Store(false)
	for s.state.Load()&polling != 0 {
		runtime.Gosched()
	}
	fn()
}

// copyUnread returns a source with what s holds, or nil if that is nothing.
func (r *receiver) copyUnread(s *Source) *Source {
	rest := new(leftovers)
	for full := false; !r.isShut.Load() && (!full || !s.kernel); s.done() { // a socket can be filled for ever
		first, ms := s.to, s.batch[s.to:] // which were read ahead
		if len(ms) == 0 {
			first, ms = 0, s.feed.Read(MaxLoan, nil)
		}
		if len(ms) == 0 {
			break
		}
		for i, m := range ms {
			full = r.kept.Load() > maxLeftovers
			if full {
				r.forfeited.Add(1)
				continue
			}
			r.kept.Add(int64(len(m.Data) + leftoverCost))
			m.Data = bytes.Clone(m.Data)
			rest.messages = append(rest.messages, m)
			rest.controls = append(rest.controls, bytes.Clone(describe(s.feed, first+i)))
		}
	}
	if len(rest.messages) == 0 {
		return nil
	}
	rest.source = Source{in: r, kernel: s.kernel, feed: rest}
	rest.source.older.Store(s.older.Load())
	return &rest.source
}

func (l *leftovers) Read(limit int, _ []byte) []layer.Message {
	ms := l.messages[:min(limit, len(l.messages))]
	l.messages = l.messages[len(ms):]
	l.lent, l.controls = l.controls[:len(ms)], l.controls[len(ms):]
	for _, m := range ms {
		l.source.in.kept.Add(-int64(len(m.Data) + leftoverCost))
	}
	return ms
}

func (l *leftovers) Describe(i int) []byte { return l.lent[i] }

func (l *leftovers) Done() bool {
	if len(l.messages) == 0 {
		l.source.in.replace(&l.source, nil)
	}
	return len(l.messages) > 0
}
