package endpoint

import "time"

// Nothing signals that a TX ring has room again, as its socket must not be polled. So a
// blocked sender tries without pause for a while, and then takes naps. On a slow link
// those grow, and it naps from the start. A full socket can be polled.
const (
	eagerWait               = 200 * time.Microsecond
	shortestNap, longestNap = 500 * time.Microsecond, 4 * time.Millisecond
	// fastLink is how many datagrams leave from one nap to the next on such a link.
	fastLink = 32
	// linePatience bounds a wait behind the napper, whose lane may be another.
	linePatience = 100 * time.Millisecond
)

// origin turns the monotonic clock into one word.
var origin = time.Now()

func now() time.Duration { return time.Since(origin) }

// pace is what an endpoint's blocked senders share. The queue's lock guards it.
type pace struct {
	nap  time.Duration // 0 on a fast link
	left uint64        // Stats.Transmitted at the last nap
	line chan struct{} // holds the token of the one that naps; the others wait for it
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
	var nap time.Duration
	if w.napping {
		nap = p.nextNap(q.Stats().Transmitted)
	}
	if p.line == nil {
		p.line = make(chan struct{}, 1)
	}
	full := w.s.socket.Full()
	eager := !full && p.nap == 0 && now()-w.since <= eagerWait
	q.Unlock()
	switch {
	case w.napping && full && nap < longestNap: // on a slow link a timer is cheaper than a blocked thread
		start := now()
		if !w.s.socket.AwaitRoom(longestNap) && now()-start < shortestNap {
			time.Sleep(shortestNap) // an ICMP error ends that wait at once
		}
	case w.napping:
		time.Sleep(nap)
	case !eager:
		w.standInLine()
	}
	q.Lock()
}

func (p *pace) nextNap(left uint64) time.Duration {
	if left-p.left < fastLink {
		p.nap = min(max(2*p.nap, shortestNap), longestNap)
	} else if p.nap /= 2; p.nap < shortestNap {
		p.nap = 0
	}
	p.left = left
	return max(p.nap, shortestNap)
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
