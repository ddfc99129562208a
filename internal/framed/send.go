package framed

import (
	"errors"
	"net"
	"os"
	"runtime"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// roomSpin is how long a sender keeps trying a full, fast link before it sleeps. A
// sleep lasts a millisecond, in which a busy link would run dry.
const roomSpin = 500 * time.Microsecond

// packetsInTurn bounds how long a batch keeps a Listener's goroutine waiting for the
// lock, and with it all other peers.
const packetsInTurn = 128

// yield lets others have the lock.
func (c *Conn) yield() {
	c.unlock()
	runtime.Gosched()
	c.lock()
}

// mayPack reports whether a send with these flags may try Session.Pack.
func (c *Conn) mayPack(flags layer.Flags) bool {
	return flags&^layer.DontWait == layer.More && !c.writeBy.Passed()
}

func (c *Conn) Send(p []byte, flags layer.Flags) (uint64, error) {
	c.mu.Lock()
	if c.mayPack(flags) {
		if seq, ok := c.s.Pack(p); ok {
			c.mu.Unlock()
			return seq, nil
		}
	}
	defer c.unlock()
	return c.send(p, &layer.Dest{}, flags)
}

// SendTo makes to.Peer the peer of a listener that has none.
func (c *Conn) SendTo(p []byte, to layer.Dest, flags layer.Flags) (uint64, error) {
	c.mu.Lock()
	defer c.unlock()
	for c.connecting {
		switch {
		case c.writeBy.Passed():
			return 0, os.ErrDeadlineExceeded
		case flags&layer.DontWait != 0:
			return 0, cq.ErrAgain
		}
		c.progress.Wait()
	}
	if to.Peer.IsValid() && !c.s.IsPeer(to.Peer) && !c.writeBy.Passed() {
		if err := c.connectNow(to.Peer); err != nil {
			return 0, err
		}
	}
	return c.send(p, &to, flags)
}

func (c *Conn) SendBatch(ps [][]byte, flags layer.Flags) (n int, last uint64, err error) {
	c.lock()
	defer c.unlock()
	for each, packets := flags|layer.More, 1; n < len(ps); n, packets = n+1, packets+1 {
		if packets%packetsInTurn == 0 && c.turn.holder == theListener {
			c.yield()
		}
		if c.mayPack(each) {
			if packed, seq := c.s.PackAll(ps[n : len(ps)-1]); packed > 0 {
				n, last = n+packed, seq
			}
		}
		if n == len(ps)-1 {
			each = flags
		}
		seq, err := c.send(ps[n], &layer.Dest{}, each)
		if err != nil {
			return n, last, err
		}
		last = seq
	}
	if len(ps) == 0 && flags&layer.More == 0 {
		c.s.Flush()
	}
	return len(ps), last, nil
}

func (c *Conn) send(p []byte, to *layer.Dest, flags layer.Flags) (uint64, error) {
	for spinUntil := time.Duration(0); ; {
		c.reports.willDeliver.Store(true)
		if c.closed {
			return 0, net.ErrClosed
		}
		if c.writeBy.Passed() {
			c.s.Flush()
			return 0, os.ErrDeadlineExceeded
		}
		seq, err := c.s.SendTo(p, to, flags)
		if flags&layer.More != 0 {
			c.completions.Stir() // a Poller flushes before it sleeps
		}
		if err == nil || flags&layer.DontWait != 0 || !errors.Is(err, cq.ErrAgain) {
			return seq, err
		}
		if spinUntil == 0 && c.line.fast() {
			spinUntil = c.now() + roomSpin
		}
		if c.s.Stalled() && c.now() < spinUntil {
			c.yield()
			continue
		}
		c.pumpNow()
		for c.sync(); c.s.Full() && !c.closed && !c.writeBy.Passed(); {
			c.progress.Wait()
		}
	}
}

// Flush also starts the pump, because every wait for completions begins with a
// Flush and needs somebody to receive the peer's acknowledgements.
func (c *Conn) Flush() {
	c.lock()
	defer c.unlock()
	c.s.Flush()
	c.pumpNow()
}
