package endpoint

import (
	"fmt"
	"math"
	"net"
	"os"
	"time"
)

// abortWait is the longest that Abort waits for the program to be detached. That
// takes about 40 ms, unless somebody holds the RTNL lock.
const abortWait = 100 * time.Millisecond

func (c *Conn) CloseWrite() error {
	c.q.Lock()
	defer c.q.Unlock()
	if c.closing.Load() {
		return net.ErrClosed
	}
	if c.refusal == nil {
		c.refuse(errShut)
	}
	return c.drain(func() error {
		switch {
		case c.closing.Load():
			return net.ErrClosed
		case c.writeBy.Passed():
			return os.ErrDeadlineExceeded
		}
		return nil
	})
}

func (c *Conn) Close(linger time.Duration) error {
	if !c.beginClose() {
		return net.ErrClosed
	}
	end := now() + min(linger, 1<<62)
	c.q.Lock()
	err := c.drain(func() error {
		if now() < end {
			return nil
		}
		return fmt.Errorf("%w: datagrams were still waiting for the link after Config.Linger", os.ErrDeadlineExceeded)
	})
	c.q.Unlock()
	c.release(math.MaxInt64)
	return err
}

// Abort also cuts short a Close that lingers.
func (c *Conn) Abort() error {
	first := c.beginClose()
	c.release(abortWait)
	if !first {
		return net.ErrClosed
	}
	return nil
}

// beginClose ends the calls in progress, and reports whether it was the first.
func (c *Conn) beginClose() bool {
	if c.closing.Swap(true) {
		return false
	}
	c.receiver.shut()
	c.q.Lock()
	defer c.q.Unlock()
	c.refuse(net.ErrClosed)
	return true
}

// release waits that long for the program to be detached, where the endpoint was the
// last on an interface.
func (c *Conn) release(patience time.Duration) {
	var detached []<-chan struct{}
	c.released.Do(func() {
		c.owner.Stop()
		c.sender.close()
		c.receiver.close()
		c.socket.ReadErrors(false)
		detached = c.owner.Free()
		c.cq.Close()
	})
	for _, done := range detached {
		select {
		case <-done:
		case <-time.After(patience):
		}
	}
}

func (c *Conn) SetReadDeadline(t time.Time) error {
	if c.closing.Load() {
		return net.ErrClosed
	}
	c.readBy.Set(t)
	if c.readBy.Passed() {
		c.Wake()
	}
	return nil
}

func (c *Conn) SetWriteDeadline(t time.Time) error {
	if c.closing.Load() {
		return net.ErrClosed
	}
	c.writeBy.Set(t) // blocked senders look after each nap
	return nil
}

// Closing reports whether Close or Abort has been called.
func (c *Conn) Closing() bool { return c.closing.Load() }
