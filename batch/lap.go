package batch

import (
	"time"

	"github.com/xdpfab/xdpfab/internal/packet"
)

// On veth the sender's core also does the receiver's part of the kernel's work, unless the
// receiver polls for it. That doubles the rate, but under a sender that never pauses the
// kernel's poll loop then starves the receiving application.
//
// So a fast sender lets the link run empty after each lap, as its frames promise: see
// packet.InvitingStep. It also leaves half of the link's queue to other traffic. Where
// nobody polls, frames complete during their kick, and neither makes it wait.
const (
	// promisedLaps follow a fast one, as a receiver that polls can slow a lap down.
	promisedLaps = 4
	// mostInFlight and one window are half of veth's queue.
	mostInFlight = 96
	// linkPatience is the longest spin for the link. After it, the queue's retries wait.
	linkPatience = 200 * time.Microsecond
	// The poll loop ends some time after it has completed the last frame, the more the slower
	// it is. So the pause after a lap is a share of the wait for that frame, within bounds.
	pauseShare, shortestPause, longestPause = 8, time.Microsecond, 25 * time.Microsecond
)

// lap is a lane's state of this.
type lap struct {
	start    uint32 // the position at which it began
	began    time.Time
	promised int
	waiting  time.Time // since when it has waited for the link, or zero
}

// mayPublish precedes a window of frames. It reports false while the link has to catch up.
func (l *ringLane) mayPublish() bool {
	p := &l.lap
	if l.settled-p.start < packet.Lap {
		return p.promised == 0 || l.settled-l.freed <= mostInFlight || l.awaitLink(mostInFlight)
	}
	if p.promised > 0 {
		if !l.awaitLink(0) {
			return false
		}
		p.promised--
	}
	now := time.Now()
	if now.Sub(p.began) < packet.FastLap {
		p.promised = promisedLaps
	}
	p.start, p.began = l.settled, now
	return true
}

// awaitLink reports whether the link holds no more than that many of the ring's frames.
func (l *ringLane) awaitLink(most uint32) bool {
	p := &l.lap
	for l.reclaim(); l.settled-l.freed > most; l.reclaim() {
		if p.waiting.IsZero() {
			p.waiting = time.Now()
		} else if time.Since(p.waiting) > linkPatience {
			return false
		}
	}
	if most == 0 && !p.waiting.IsZero() {
		now := time.Now()
		pause := min(max(now.Sub(p.waiting)/pauseShare, shortestPause), longestPause)
		for time.Since(now) < pause {
			continue
		}
	}
	p.waiting = time.Time{}
	return true
}
