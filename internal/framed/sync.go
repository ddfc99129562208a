package framed

import (
	"net"
	"time"

	"github.com/xdpfab/xdpfab/internal/deadline"
	"github.com/xdpfab/xdpfab/internal/framed/session"
)

func (c *Conn) now() time.Duration { return time.Since(c.epoch) }

// lock and unlock surround every use of the session that may change it.
func (c *Conn) lock() {
	c.mu.Lock()
	c.reports.willDeliver.Store(true)
}

func (c *Conn) unlock() {
	c.sync()
	c.mu.Unlock()
}

// sync passes inner's reports to the session, sets the timer for the session's
// next deadline and wakes the waiters. A caller that has changed the session must
// call it before waiting on a condition variable.
func (c *Conn) sync() {
	c.reports.deliver(c.s)
	// A timer that comes too soon sets itself again, which is cheaper than moving
	// it for every message. After the release no tick would move the deadline on.
	if at := c.s.Deadline(); at < c.timerAt && !c.released {
		c.timerAt = at
		c.timer.Reset(at - c.now())
	}
	if !c.inLine && !c.released && c.s.Stalled() {
		c.line.join(c)
	}
	c.progress.Broadcast()
	if c.turn.waiting > 0 || c.turn.holder == aReader || c.turn.watched {
		c.wakeReaders()
	}
}

// settleTimer moves a timer that would come too soon. Before a wait that is cheaper
// than letting it fire.
func (c *Conn) settleTimer() {
	if at := c.s.Deadline(); at > c.timerAt && at != session.Never {
		c.timerAt = at
		c.timer.Reset(at - c.now())
	}
}

func (c *Conn) tick() {
	c.lock()
	defer c.unlock()
	c.timerAt = session.Never
	if !c.released {
		c.s.Tick()
	}
}

// syncNow is sync for a timer: a deadline has passed, or inner has reported an
// outcome while no call was in progress.
func (c *Conn) syncNow() {
	c.lock()
	c.unlock()
}

func stoppedTimer(fn func()) *time.Timer {
	t := time.AfterFunc(session.Never, fn)
	t.Stop()
	return t
}

func (c *Conn) SetReadDeadline(t time.Time) error  { return c.setDeadline(&c.readBy, t) }
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(&c.writeBy, t) }

func (c *Conn) setDeadline(d *deadline.Deadline, t time.Time) error {
	c.lock()
	defer c.unlock() // which wakes the waiters, in case t has passed already
	if c.closed {
		return net.ErrClosed
	}
	d.Set(t)
	return nil
}
