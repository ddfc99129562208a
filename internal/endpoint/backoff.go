package endpoint

import (
	"time"

	"github.com/xdpfab/xdpfab/internal/monotonic"
	"github.com/xdpfab/xdpfab/internal/nap"
)

// Nothing signals that a TX ring has room again, as its socket must not be polled. So a
// blocked sender tries without pause for a while, and then takes naps. On a slow link
// it naps from the start. A full socket can be polled.
const (
	eagerWait = 200 * time.Microsecond
	// linePatience bounds a wait behind the napper, whose lane may be another.
	linePatience = 100 * time.Millisecond
)

func now() time.Duration { return monotonic.Now() }

// pace is what an endpoint's blocked senders share. The queue's lock guards it.
type pace struct {
	nap.Pace
	left    uint64        // Stats.Transmitted at the last nap
	shallow bool          // the socket has run empty during a nap
	line    chan struct{} // holds the token of the one that naps; the others wait for it
}

// backOff paces one caller that waits on the send queue. It ends with end.
type backOff struct {
	s       *sender
	since   time.Duration
	napping bool
}

// pause gives up the queue's lock for a moment.
func (w *backOff) pause() {
	q, p := w.s.q, &w.s.pace
	if w.since == 0 {
		w.since = now()
	}
	var length time.Duration
	if w.napping {
		left := q.Stats().Transmitted
		length, p.left = p.Next(left-p.left), left
	}
	if p.line == nil {
		p.line = make(chan struct{}, 1)
	}
	full := w.s.socket.Full()
	eager := !full && p.Fast() && now()-w.since <= eagerWait
	// On a slow link a timer is cheaper than a blocked thread.
	polls := full && (length < nap.Longest || p.shallow)
	q.Unlock()
	switch {
	case w.napping && polls:
		start := now()
		if !w.s.socket.AwaitRoom(nap.Longest) && now()-start < nap.Shortest {
			time.Sleep(nap.Shortest) // an ICMP error ends that wait at once
		}
	case w.napping:
		time.Sleep(length)
	case !eager:
		w.standInLine()
	}
	q.Lock()
	if length == nap.Longest && full && !polls && !w.s.socket.Holding() {
		p.shallow = true
	}
}

func (w *backOff) standInLine() {
	select {
	case w.s.pace.line <- struct{}{}:
		w.napping = true
	case <-time.After(linePatience):
	}
}

func (w *backOff) end() {
	if w.napping {
		<-w.s.pace.line
	}
}
