package endpoint

import (
	"bytes"
	"math"

	"github.com/xdpfab/xdpfab/internal/layer"
)

// maxLeftovers bounds the bytes that are kept from retired sources, for a program
// that does not read while attachments come and go. Each message counts
// leftoverCost beside its data.
const maxLeftovers, leftoverCost = 64 << 20, 128

// copies is a queue of datagrams that were taken from a feed.
type copies struct {
	messages []layer.Message
	controls [][]byte // of each message
	lent     [][]byte // of those of the last pop
}

// leftovers is the Feed of what was unread in a retired ring.
type leftovers struct {
	source Source
	copies
}

// giveWay takes a retired source out of the list. With keep, its leftovers take its place.
func (r *receiver) giveWay(s *Source, keep bool) {
	var rest *Source
	if keep {
		r.copying.Lock()
		rest = r.leftoversOf(s)
		r.copying.Unlock()
	}
	r.order.mu.Lock()
	if rest != nil {
		rest.after.Store(s.after.Load())
	}
	r.replace(s, rest)
	r.order.mu.Unlock()
	r.ready.CompareAndSwap(s, nil)
	r.Wake()
}

// leftoversOf returns a source with what s holds, or nil if that is nothing.
func (r *receiver) leftoversOf(s *Source) *Source {
	rest := new(leftovers)
	if r.copyUnread(s, &rest.copies, math.MaxInt) == 0 {
		return nil
	}
	rest.source = Source{in: r, feed: rest}
	return &rest.source
}

// copyUnread empties s, which nobody else uses, but ends once it has had most datagrams.
// It returns how many it has kept.
func (r *receiver) copyUnread(s *Source, to *copies, most int) (n int) {
	for full := false; n < most && !r.isShut.Load() && (!full || !s.kernel); s.done() { // a socket can be filled for ever
		if s.to == len(s.batch) && !s.read(request{limit: MaxLoan}) {
			break
		}
		for i := s.to; i < len(s.batch); i++ {
			full = r.kept.Load() > maxLeftovers
			if full {
				r.forfeited.Add(1)
				continue
			}
			to.push(r, s.batch[i], s.describe(i))
			n++
		}
	}
	return n
}

func (c *copies) push(r *receiver, m layer.Message, control []byte) {
	r.kept.Add(int64(len(m.Data) + leftoverCost))
	m.Data = bytes.Clone(m.Data)
	c.messages = append(c.messages, m)
	c.controls = append(c.controls, bytes.Clone(control))
}

func (c *copies) pop(r *receiver, limit int) []layer.Message {
	ms := c.messages[:min(limit, len(c.messages))]
	c.messages = c.messages[len(ms):]
	c.lent, c.controls = c.controls[:len(ms)], c.controls[len(ms):]
	for _, m := range ms {
		r.kept.Add(-int64(len(m.Data) + leftoverCost))
	}
	if len(c.messages) == 0 {
		c.messages, c.controls = nil, nil
	}
	return ms
}

func (l *leftovers) Read(limit int, _ []byte) []layer.Message { return l.pop(l.source.in, limit) }

func (l *leftovers) Describe(i int) []byte { return l.lent[i] }

func (l *leftovers) Done() bool {
	if len(l.messages) == 0 {
		l.source.in.replace(&l.source, nil)
	}
	return len(l.messages) > 0
}
