package framed

import (
	"time"

	"github.com/xdpfab/xdpfab/internal/layer"
)

// readerPause is how often the pump checks for readers. It takes over receiving
// after a whole period in which the application has not read.
const readerPause = 5 * time.Millisecond

// pump receives from inner while the application does not, so that control packets are
// always answered. It has a goroutine only while there is something to receive, unless
// inner would rather have it wait in Receive. Conn.mu guards it.
type pump struct {
	timer    *time.Timer // nil on an accepted Conn, which has no pump
	running  bool        // it has a goroutine
	watching bool        // the timer runs
	alerted  bool        // inner is going to say when it has something

	// These are made once, so that starting a goroutine allocates nothing.
	run, alert func()
}

func (c *Conn) startPump() {
	p, heed := &c.pump, c.heedAlert
	p.timer = stoppedTimer(c.checkReaders)
	p.run = c.runPump
	p.alert = func() { go heed() }
	c.wakePump()
}

func (c *Conn) wakePump() {
	if p := &c.pump; !p.running && !c.released {
		p.running = true
		go p.run()
	}
}

// runPump receives for as long as no reader wants to.
func (c *Conn) runPump() {
	c.lock()
	defer c.unlock()
	c.turn.used, c.turn.polled = false, false
	parked := false
	for healthy := true; healthy && !parked && c.turn.holder == nobody && c.turn.waiting == 0 && !c.turn.polled && !c.released; {
		c.sync()
		var got bool
		if got, healthy = c.pull(thePump, layer.Layer.TryReceive); got || !healthy || c.released {
			continue
		}
		c.pump.alerted = c.pump.alerted || c.inner.Alert(c.pump.alert)
		parked = c.pump.alerted
		if !parked && c.turn.waiting == 0 && !c.turn.polled {
			_, healthy = c.pull(thePump, layer.Layer.Receive)
		}
	}
	if c.turn.holder == nobody && !parked {
		// A reader that holds the turn sets the timer when it gives the turn up. So
		// the timer does not fire over and over while a read blocks.
		c.watchReaders()
	}
	c.pump.running = false
}

// heedAlert leaves what has come to a reader, if there has been one of late.
func (c *Conn) heedAlert() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pump.alerted = false
	if c.turn.holder == nobody && (!c.pump.watching || c.turn.watched || c.s.Expecting()) {
		c.wakePump()
	}
}

// checkReaders wakes the pump, unless the application has read since the last check.
func (c *Conn) checkReaders() {
	c.mu.Lock()
	defer c.mu.Unlock()
	used := c.turn.used
	c.pump.watching, c.turn.used = false, false
	switch {
	case c.turn.holder != nobody:
	case used:
		c.watchReaders()
	default:
		c.wakePump()
	}
}

// watchReaders sets the timer for the pump's next check for readers.
func (c *Conn) watchReaders() {
	if !c.pump.watching && !c.released {
		c.pump.watching = true
		c.pump.timer.Reset(readerPause)
	}
}

// pumpNow makes the pump receive at once if an answer from the peer is due and
// nobody is receiving. Callers use it before they wait for that answer.
func (c *Conn) pumpNow() {
	if c.turn.holder == nobody && c.s.Expecting() && !c.pump.alerted {
		c.wakePump()
	}
}
