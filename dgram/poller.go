package dgram

import (
	"context"
	"fmt"
	"net"
	"sync"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
)

// Event says what an endpoint has for the program.
type Event struct {
	Endpoint *Endpoint
	// Readable says that a read would not wait. It may return an error.
	Readable bool
	// Completions says that Endpoint.Completions has some. Read them even if you asked for
	// none: failures and ICMP errors come unasked, and keep the endpoint ready.
	Completions bool
}

// Poller waits on many endpoints at once. It is level-triggered: an endpoint is in each
// Wait for as long as it is ready, which a closed one is until Remove. Its cost goes by
// the endpoints that are ready, however many it has. It is safe for concurrent use.
type Poller struct {
	news   chan struct{} // stirred has grown
	closed chan struct{}

	mu      sync.Mutex // endpoints take it under their own locks
	members map[*Endpoint]*member
	stirred []*member // those that may be ready, in turn
}

type member struct {
	e       *Endpoint
	listed  bool // it is in stirred
	removed bool
}

var errPollerClosed = fmt.Errorf("the Poller is closed: %w", net.ErrClosed)

// NewPoller returns one without endpoints.
func NewPoller() (*Poller, error) {
	return &Poller{news: make(chan struct{}, 1), closed: make(chan struct{}), members: map[*Endpoint]*member{}}, nil
}

// Add makes Wait look at e. An endpoint can be in one Poller at a time.
func (p *Poller) Add(e *Endpoint) error {
	if e == nil {
		return invalid("the endpoint is nil: pass one that Dial or Listen has returned")
	}
	m, completions := &member{e: e}, e.c.Completions()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.members == nil {
		return errPollerClosed
	}
	if !completions.Watch(func() { p.stir(m) }) {
		return advice.Add(syscall.EEXIST, "the endpoint is in a Poller already: Remove it from that first")
	}
	p.members[e] = m
	p.enlist(m)
	return nil
}

// Remove undoes Add. The endpoint stays open.
func (p *Poller) Remove(e *Endpoint) error {
	p.mu.Lock()
	m := p.members[e]
	if m != nil {
		delete(p.members, e)
		m.removed = true
	}
	p.mu.Unlock()
	if m == nil {
		return advice.Add(syscall.ENOENT, "the endpoint is not in this Poller: remove only what Add has taken")
	}
	m.leave()
	return nil
}

// Close removes every endpoint, and ends each Wait with net.ErrClosed.
func (p *Poller) Close() error {
	p.mu.Lock()
	members := p.members
	p.members, p.stirred = nil, nil
	for _, m := range members {
		m.removed = true
	}
	p.mu.Unlock()
	if members == nil {
		return errPollerClosed
	}
	for _, m := range members {
		m.leave()
	}
	close(p.closed)
	return nil
}

func (m *member) leave() {
	m.e.c.Completions().Unwatch()
	m.e.c.Unwatched()
}

// Wait fills events with the endpoints that are ready, and returns their number. If none
// is, it flushes them all and sleeps until one is, or until ctx ends. Where more are ready
// than fit, they take turns.
func (p *Poller) Wait(ctx context.Context, events []Event) (int, error) {
	if len(events) == 0 {
		return 0, invalid("events is empty: give it room for one or more")
	}
	for {
		if n := p.collect(events); n > 0 {
			return n, nil
		}
		select {
		case <-p.news:
		case <-p.closed:
			return 0, errPollerClosed
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// collect looks at each stirred member once. One that is not ready is flushed by that,
// and stirs again at its next change.
func (p *Poller) collect(events []Event) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for left := len(p.stirred); left > 0 && n < len(events) && len(p.stirred) > 0; left-- {
		m := p.stirred[0]
		p.stirred[0], p.stirred = nil, p.stirred[1:]
		m.listed = false
		if m.removed {
			continue
		}
		p.mu.Unlock()
		event := Event{Endpoint: m.e, Readable: m.e.c.Readable()}
		event.Completions = m.e.c.Completions().Waiting()
		p.mu.Lock()
		if (event.Readable || event.Completions) && !m.removed {
			events[n] = event
			n++
			p.enlist(m)
		}
	}
	if len(p.stirred) > 0 {
		p.announce() // to another Wait
	}
	return n
}

func (p *Poller) stir(m *member) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.enlist(m)
}

func (p *Poller) enlist(m *member) {
	if !m.listed && !m.removed {
		m.listed = true
		p.stirred = append(p.stirred, m)
		p.announce()
	}
}

func (p *Poller) announce() {
	select {
	case p.news <- struct{}{}:
	default:
	}
}
