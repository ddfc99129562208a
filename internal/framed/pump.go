package framed

import (
	"time"

	"github.com/xdpfab/xdpfab/internal/carrier"
)

// readerPause is how often the pump checks for readers. It takes over receiving
// after a whole period in which the application has not read.
const readerPause = 5 * time.Millisecond

// pump is the goroutine that receives from inner while the application does
// not, so that control packets are always answered. Conn.mu guards the flags.
type pump struct {
	wake      chan struct{}
	done      chan struct{}
	timer     *time.Timer
	watching  bool // the timer runs
	immediate bool // take over without waiting for readerPause
	linkGone  bool // the interface is gone, so there is nothing to receive
}

func (p *pump) signal() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// await returns once the pump of a released Conn, if it has one, has ended.
func (p *pump) await() {
	if p.done != nil {
		p.signal()
		<-p.done
		p.timer.Stop()
	}
}

func (c *Conn) startPump() {
	p := &c.pump
	p.wake, p.done, p.timer = make(chan struct{}, 1), make(chan struct{}), stoppedTimer(c.checkReaders)
	p.signal()
	go func() {
		defer close(p.done)
		for c.runPump() {
			<-p.wake
		}
	}()
}

// runPump receives for as long as no reader wants to. It returns false once the
// endpoint is released.
func (c *Conn) runPump() bool {
	c.lock()
	defer c.unlock()
	idle := c.pump.immediate || !c.turn.used
	c.pump.watching, c.pump.immediate, c.turn.used, c.turn.polled = false, false, false, false
	for idle && c.turn.holder == nobody && c.turn.waiting == 0 && !c.turn.polled && !c.released {
		c.sync()
		_, idle = c.pull(thePump, carrier.Carrier.Receive)
	}
	if c.turn.holder == nobody {
		// A reader that holds the turn sets the timer when it gives the turn up. So
		// the timer does not fire over and over while a read blocks.
		c.watchReaders()
	}
	return !c.released
}

// checkReaders wakes the pump, unless the application has read since the last check.
func (c *Conn) checkReaders() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.turn.used && c.turn.holder == nobody {
		c.pump.signal()
		return
	}
	c.pump.watching, c.turn.used = false, false
	if c.turn.holder == nobody {
		c.watchReaders()
	}
}

// watchReaders sets the timer for the pump's next check for readers.
func (c *Conn) watchReaders() {
	if !c.pump.watching && !c.pump.linkGone && !c.released {
		c.pump.watching = true
		c.pump.timer.Reset(readerPause)
	}
}

// pumpNow makes the pump receive at once if an answer from the peer is due and
// nobody is receiving. Callers use it before they wait for that answer.
func (c *Conn) pumpNow() {
	if c.turn.holder == nobody && c.s.Expecting() {
		c.pump.immediate = true
		c.pump.signal()
	}
}
