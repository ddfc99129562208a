//go:build linux

package carrier

import (
	"bytes"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
)

// maxLeftovers bounds the bytes that are kept from retired sources, for a program
// that does not read while attachments come and go. Each message counts
// leftoverCost beside its data.
const maxLeftovers, leftoverCost = 64 << 20, 128

// sourceList holds a receiver's sources other than the companion.
type sourceList struct {
	polled atomic.Pointer[[]*source] // replaced under listMu, never changed in place
	kept   atomic.Int64              // bytes of leftovers

	// mapped is read-locked during a look at the listed rings, and keeps their memory.
	mapped   sync.RWMutex
	lookouts []*lookout // of polled, twice over; guarded by mapped

	listMu           sync.Mutex
	past, pastKernel uint64 // what the sources that have left the list had lent
}

// replace takes old out of the list and puts next in. Either may be nil.
func (l *sourceList) replace(old, next *source) {
	l.listMu.Lock()
	defer l.listMu.Unlock()
	list := slices.Clone(*l.polled.Load())
	if i := slices.Index(list, old); i >= 0 {
		list = slices.Delete(list, i, i+1)
		if l.past += old.received(); old.kernel {
			l.pastKernel += old.received()
		}
	}
	if next != nil {
		list = append(list, next)
	}
	l.mapped.Lock()
	defer l.mapped.Unlock()
	l.polled.Store(&list)
	l.lookouts = make([]*lookout, 2*len(list))
	for i := range l.lookouts {
		l.lookouts[i] = list[i%len(list)].lookout
	}
}

// received counts the datagrams that were lent, and those of them that the kernel carried.
func (r *receiver) received() (all, kernel uint64) {
	r.listMu.Lock()
	defer r.listMu.Unlock()
	own := r.companion.received()
	all, kernel = r.past+own, r.pastKernel+own
	for _, s := range *r.polled.Load() {
		n := s.received()
		if all += n; s.kernel {
			kernel += n
		}
	}
	return all, kernel
}

// addRing makes the receiver read one more RX ring.
func (r *receiver) addRing(link *host.Link, rx *fastpath.Receiver, virtual bool) (*source, error) {
	feed := &ringFeed{
		ring: rx.Ring, mem: rx.Mem, refill: rx.Refill, virtual: virtual, stamped: r.b.opts.Timestamps, invalid: &r.invalid,
		zone: func(a netip.Addr) netip.Addr { return r.b.zone(a, link.Index) },
	}
	// What is read ahead keeps its frames until the last is taken, so it is a small part of the ring.
	s := &source{in: r, fd: rx.FD, feed: feed, lookout: &lookout{ring: *rx.Ring}, ahead: min(maxLoan, int(rx.Ring.Size()/32))}
	if r.b.opts.BusyPoll {
		s.driver = r.newDriverPoll(link, rx, feed)
	}
	if err := r.sources.add(rx.FD); err != nil {
		return nil, err
	}
	r.replace(nil, s)
	return s, nil
}

// retire ends the use of s, and calls free after that: at once, or when its loan
// returns. With keep, what it still holds is read later all the same. For a source
// that is retired already it does nothing.
func (r *receiver) retire(s *source, keep bool, free func()) {
	s.retire(func() {
		var rest *source
		if keep {
			rest = r.copyUnread(s)
		}
		if s.driver != nil {
			s.driver.close()
		}
		r.replace(s, rest)
		r.ready.CompareAndSwap(s, nil)
		r.wake()
		free()
	})
}

// copyUnread returns a source with what s holds, or nil if that is nothing.
func (r *receiver) copyUnread(s *source) *source {
	s.copying.Lock()
	defer s.copying.Unlock()
	rest := &leftovers{in: r}
	for full := false; !r.isShut.Load() && (!full || !s.kernel); s.feed.done() { // a socket can be filled for ever
		ms := s.messages[s.to:s.end] // which were read ahead
		if s.to = s.end; len(ms) == 0 {
			ms = s.messages[:s.feed.read(s.messages[:])]
		}
		if len(ms) == 0 {
			break
		}
		for _, m := range ms {
			if full = r.kept.Load() > maxLeftovers; full {
				r.forfeited.Add(1)
				continue
			}
			r.kept.Add(int64(len(m.Data) + leftoverCost))
			m.Data = bytes.Clone(m.Data)
			rest.messages = append(rest.messages, m)
		}
	}
	if len(rest.messages) == 0 {
		return nil
	}
	rest.source = &source{in: r, fd: -1, kernel: s.kernel, feed: rest}
	return rest.source
}

// leftovers is the feed of what was unread in a retired source.
type leftovers struct {
	in       *receiver
	source   *source
	messages []Message
}

func (l *leftovers) read(ms []Message) int {
	n := copy(ms, l.messages)
	for _, m := range ms[:n] {
		l.in.kept.Add(-int64(len(m.Data) + leftoverCost))
	}
	clear(l.messages[:n])
	l.messages = l.messages[n:]
	return n
}

func (l *leftovers) done() bool {
	if len(l.messages) == 0 {
		l.in.replace(l.source, nil)
	}
	return len(l.messages) > 0
}
