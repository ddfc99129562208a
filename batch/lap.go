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
	// loopExit is the time for the receiver's poll loop to notice an empty link, and end.
	loopExit = time.Microsecond
)

// lap is a lane's state of this.
type lap struct {
	start    uint32 // the position at which it began
	began    time.Time
	invite   bool // the next frame that has room for it gets the mark
	promised int
	stalled  bool // the last wait for the link was in vain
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
	caughtUp := func() bool {
		l.reclaim()
		return l.settled-l.freed <= most
	}
	if done := caughtUp(); done || l.lap.stalled {
		l.lap.stalled = !done
		return done
	}
	for start := time.Now(); !caughtUp(); {
		if time.Since(start) > linkPatience {
			l.lap.stalled = true
			return false
		}
	}
	for start := time.Now(); most == 0 && time.Since(start) < loopExit; {
		continue
	}
	return true
}

// invites reports whether the next frame gets the mark, if it has this payload.
func (l *ringLane) invites(path *connect.Path, size int) bool {
	return l.lap.invite && size+1 < path.Fits && size+path.HeaderLen() < l.FrameSize && !path.Peer.Addr().IsMulticast()
}
