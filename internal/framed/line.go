package framed

import (
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/internal/nap"
)

// line holds the Conns that wait for room on one link, and has them try in turn. So
// waiting costs the same for many as for one. Its lock is taken after a Conn's.
type line struct {
	mu      sync.Mutex
	waiting []*Conn
	serving bool // it has a goroutine
	pace    nap.Pace
	latest  uint64 // the link's seq, as of the last round
}

// fast reports whether a sender should keep trying for a while before it joins.
func (l *line) fast() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.serving || l.pace.Fast()
}

// join needs c.mu.
func (l *line) join(c *Conn) {
	c.inLine = true
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, c)
	if !l.serving {
		l.serving = true
		go l.serve()
	}
}

// serve ends once nobody has waited for a whole nap.
func (l *line) serve() {
	for pause := nap.Shortest; pause > 0; {
		time.Sleep(pause)
		pause = l.round()
	}
}

// round lets each try until one finds no room, and returns the next nap or 0.
func (l *line) round() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == 0 {
		l.waiting, l.serving, l.pace = nil, false, nap.Pace{}
		return 0
	}
	before := l.latest
	for turns := len(l.waiting); turns > 0; turns-- {
		c := l.waiting[0]
		l.mu.Unlock()
		latest, stalled := c.retry()
		l.mu.Lock()
		moved := latest > l.latest
		l.latest = max(l.latest, latest)
		// It keeps its place, unless nothing has left at all: then its lane may be stuck, and no other.
		if stalled && !moved && l.latest != before {
			break
		}
		l.waiting[0] = nil
		l.waiting = l.waiting[1:]
		if stalled {
			l.waiting = append(l.waiting, c)
			break
		}
	}
	return l.pace.Next(l.latest - before)
}

// retry returns the link's seq of c's latest packet, and whether c has to wait on.
func (c *Conn) retry() (latest uint64, stalled bool) {
	c.lock()
	defer c.unlock()
	if !c.released {
		latest = c.s.Retry()
	}
	c.inLine = !c.released && c.s.Stalled()
	return latest, c.inLine
}
