package framed

import (
	"cmp"
	"errors"
	"net"
	"os"
	"time"

	"github.com/xdpfab/xdpfab/internal/capture"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// noticeLinger is the time that inner gets to send a Close or Reset notice.
const noticeLinger = 10 * time.Millisecond

func (c *Conn) CloseWrite() error {
	c.lock()
	defer c.unlock()
	if c.closed {
		return net.ErrClosed
	}
	c.s.CloseWrite()
	c.pumpNow()
	for c.sync(); !c.closed && !c.s.Ended(); c.progress.Wait() {
		if c.writeBy.Passed() {
			return os.ErrDeadlineExceeded
		}
	}
	if c.closed {
		return net.ErrClosed
	}
	return cmp.Or(c.s.EndError(), c.s.TakeFailure())
}

func (c *Conn) Close(linger time.Duration) error {
	c.lock()
	defer c.unlock()
	if c.closed {
		return net.ErrClosed
	}
	c.closed = true
	c.s.CloseWrite()
	var endErr error
	if linger > 0 {
		endErr = c.linger(linger)
	}
	if c.released {
		return net.ErrClosed // by Abort
	}
	captureErr := c.release(false)
	return errors.Join(cmp.Or(endErr, c.s.TakeFailure()), captureErr)
}

// linger waits up to d for the peer to acknowledge the end of the stream. It
// reuses the write deadline, which the application can no longer set.
func (c *Conn) linger(d time.Duration) error {
	c.writeBy.Set(time.Now().Add(d))
	c.pumpNow()
	for c.sync(); !c.released && !c.writeBy.Passed() && !c.s.Ended() && !c.s.Unused(); {
		c.progress.Wait()
	}
	if c.s.Unused() {
		return nil
	}
	return c.s.EndError()
}

// Abort also cuts short a Close that lingers.
func (c *Conn) Abort() error {
	c.lock()
	defer c.unlock()
	if c.released {
		return net.ErrClosed
	}
	c.closed = true
	return c.release(true)
}

// release closes inner and stops the pump and the timers. Of inner's errors it
// returns only a capture's. The others are about control packets, or about
// messages whose completions already report them.
func (c *Conn) release(abort bool) (err error) {
	c.released = true
	c.gone.Notify()
	c.sync()
	told := c.s.Leave(abort)
	c.awaitReceivers()
	c.unlock()
	if told {
		err = closeAfterNotices(c.inner, abort)
	} else {
		err = c.inner.Abort()
	}
	c.lock()
	if c.pump.timer != nil {
		c.pump.timer.Stop()
	}
	c.sync()
	c.s.Released()
	c.timer.Stop()
	c.reports.alarm.Stop()
	c.readBy.Stop()
	c.writeBy.Stop()
	return captureError(err)
}

// awaitReceivers waits until nobody receives from inner. With a batch on loan, inner
// would keep its interface past its Close.
func (c *Conn) awaitReceivers() {
	if c.turn.holder == thePump {
		_ = c.inner.SetReadDeadline(longAgo) // inner is open
	}
	for c.sync(); c.pump.running || c.turn.holder == aReader; {
		c.progress.Wait()
	}
}

// closeAfterNotices lets the last packets leave. With abort it does not wait for the
// rest of a Close, which can need the RTNL lock.
func closeAfterNotices(inner layer.Layer, abort bool) error {
	if !abort {
		return inner.Close(noticeLinger)
	}
	sendNotices(inner)
	return inner.Abort()
}

func sendNotices(inner layer.Layer) {
	_ = inner.SetWriteDeadline(time.Now().Add(noticeLinger))
	_ = inner.CloseWrite() // notices are best effort
}

func captureError(err error) error {
	if incomplete, ok := errors.AsType[capture.IncompleteError](err); ok {
		return incomplete
	}
	return nil
}
