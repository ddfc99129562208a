package framed

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/framed/session"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// pullBatch is how many packets one turn takes from inner.
const pullBatch = 64

// tryPulls bounds the batches without a message that one TryReceive takes.
const tryPulls = 4

// longAgo is a deadline that wakes whoever receives.
var longAgo = time.Unix(1, 0)

type holder uint8

const (
	nobody holder = iota
	aReader
	thePump
	theListener // for good
)

// turn is the right to receive from inner. A reader takes it whenever it is
// free, so that no packet has to pass from one goroutine to another.
type turn struct {
	holder      holder
	waiting     int  // how many readers wait for the holder to finish
	interrupted bool // inner's read deadline is set, to wake aReader
	used        bool // a reader has held it since the pump last checked
	watched     bool // Readable has said no, and nothing has stirred the watcher since
	polled      bool // since then, TryReceive has found it taken
}

// loan is a session.Batch as a layer.Loan.
type loan struct {
	c *Conn
	b *session.Batch
}

func (l *loan) Messages() []layer.Message { return l.b.Messages }
func (l *loan) Kernel() bool              { return l.b.Kernel }

func (l *loan) Forfeit(n int) {
	l.c.lock()
	defer l.c.unlock()
	l.c.s.Forfeit(l.b, n)
}

func (l *loan) Return() {
	c := l.c
	c.lock()
	defer c.unlock()
	c.s.Return(l.b)
}

func (c *Conn) Receive(limit int) (layer.Loan, error) {
	c.lock()
	defer c.unlock()
	if !c.readDone() {
		c.s.Flush()
		c.awaitRead()
	}
	return c.take(limit)
}

// Alert leaves the waiting to Receive, as no layer is above this one.
func (c *Conn) Alert(func()) bool { return false }

func (c *Conn) TryReceive(limit int) (layer.Loan, error) {
	c.lock()
	defer c.unlock()
	if !c.readDone() {
		c.s.Flush()
		c.poll()
	}
	if !c.readDone() {
		return nil, nil
	}
	return c.take(limit)
}

// poll gives the session what inner has. If the pump is receiving, that does so,
// and leaves the turn to the next poll after its batch.
func (c *Conn) poll() {
	for range tryPulls {
		if c.turn.holder != nobody {
			c.turn.used, c.turn.polled = true, true
			return
		}
		if got := c.pullAsReader(layer.Layer.TryReceive); !got || c.readDone() {
			return
		}
	}
}

func (c *Conn) pullAsReader(how receiveFunc) (got bool) {
	got, _ = c.pull(aReader, how)
	c.turn.used = true
	c.watchReaders()
	c.sync()
	return got
}

func (c *Conn) take(limit int) (layer.Loan, error) {
	switch {
	case c.closed:
		return nil, net.ErrClosed
	case c.readBy.Passed():
		return nil, c.timeout()
	}
	b, err := c.s.Take(limit)
	if err != nil {
		return nil, err
	}
	if b.Loan == nil {
		b.Loan = &loan{c, b}
	}
	return b.Loan, nil
}

func (c *Conn) readDone() bool { return c.closed || c.readBy.Passed() || c.s.Readable() }

func (c *Conn) awaitRead() {
	for c.sync(); !c.readDone(); {
		if c.turn.holder == nobody {
			c.pullAsReader(layer.Layer.Receive)
			continue
		}
		c.settleTimer()
		c.turn.waiting++
		c.readable.Wait()
		c.turn.waiting--
	}
}

func (c *Conn) wakeReaders() {
	done := c.readDone()
	if done && c.turn.watched {
		c.turn.watched = false
		c.completions.Stir()
	}
	if done || c.turn.holder == nobody {
		c.readable.Broadcast()
	}
	if done && c.turn.holder == aReader && !c.turn.interrupted {
		c.turn.interrupted = true
		_ = c.inner.SetReadDeadline(longAgo) // fails only once closed, which wakes it too
	}
}

// receiveFunc is Receive or TryReceive.
type receiveFunc func(inner layer.Layer, limit int) (layer.Loan, error)

// pull takes a batch from inner, without the lock, and gives it to the session.
// It reports whether there was one, and whether inner is healthy.
func (c *Conn) pull(who holder, how receiveFunc) (got, healthy bool) {
	c.turn.holder = who
	c.mu.Unlock()
	batch, err := how(c.inner, pullBatch)
	c.lock()
	c.turn.holder = nobody
	if c.turn.interrupted {
		c.turn.interrupted = false
		_ = c.inner.SetReadDeadline(time.Time{})
	}
	if err != nil {
		// The session learns of ICMP errors from inner's reports, not from here.
		_, icmp := err.(syscall.Errno) //nolint:errorlint // only those are bare
		healthy = icmp || errors.Is(err, os.ErrDeadlineExceeded)
		if !healthy {
			c.s.LinkError(err)
		}
		return false, healthy
	}
	if batch == nil {
		return false, true
	}
	defer batch.Return()
	// A listener must not adopt one peer while Connect fixes another.
	if !c.released && !c.connecting {
		ms, kernel := batch.Messages(), batch.Kernel()
		for i := range ms {
			c.s.Input(&ms[i], kernel)
		}
	}
	return true, true
}

// hintedTimeout is os.ErrDeadlineExceeded with the likely reason.
type hintedTimeout struct{ hint error }

func (e hintedTimeout) Error() string { return os.ErrDeadlineExceeded.Error() + ": " + e.hint.Error() }
func (hintedTimeout) Unwrap() error   { return os.ErrDeadlineExceeded }
func (hintedTimeout) Timeout() bool   { return true }
func (hintedTimeout) Temporary() bool { return true }

func (c *Conn) timeout() error {
	if hint := c.s.Hint(); hint != nil {
		return hintedTimeout{hint}
	}
	return os.ErrDeadlineExceeded
}

func (c *Conn) Commit(seq uint64) error {
	c.lock()
	defer c.unlock()
	if c.closed {
		return net.ErrClosed
	}
	return c.s.Commit(seq)
}
