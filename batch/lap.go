package batch

import (
	"time"

	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/packet"
)

// On veth the sender's core also does the receiver's part of the kernel's work, unless the
// receiver polls for it. That doubles the rate, but under a sender that never pauses the
// kernel's poll loop then starves the receiving application.
//
// So a fast sender invites polling, by a mark on one frame in each lap. In return it lets
// the link run empty after each lap, and leaves half of the link's queue to other traffic.
// Where nobody polls, frames complete during their kick, and neither makes it wait.
const (
	lapFrames = 512
	// A lap within fastLap earns the next an invitation, which binds for promisedLaps.
	fastLap, promisedLaps = 2500 * time.Microsecond, packet.InvitedFrames / lapFrames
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
	invite   bool // the next frame that has room for it gets the mark
	promised int
	waiting  time.Time // since when it has waited for the link, or zero
}

// mayPublish precedes a window of frames. It reports false while the link has to catch up.
func (l *ringLane) mayPublish() bool {
	p := &l.lap
	if l.settled-p.start < lapFrames {
		return p.promised == 0 || l.settled-l.freed <= mostInFlight || l.awaitLink(mostInFlight)
	}
	if p.promised > 0 {
		if !l.awaitLink(0) {
			return false
		}
		p.promised--
	}
	now := time.Now()
	p.invite = now.Sub(p.began) < fastLap
	p.start, p.began = l.settled, now
	if p.invite {
		p.promised = promisedLaps
		l.q.Reconsider() // which sends the next datagram by way of put
	}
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

// invites reports whether the next frame gets the mark, if it has this payload.
func (l *ringLane) invites(path *connect.Path, size int) bool {
	return l.lap.invite && size+1 < path.Fits && size+path.HeaderLen() < l.FrameSize && !path.Peer.Addr().IsMulticast()
}
