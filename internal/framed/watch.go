package framed

// Readable implements layer.Layer. The pump does the watching, and wakeReaders the stirring.
func (c *Conn) Readable() bool {
	c.lock()
	defer c.unlock()
	c.sync()
	if c.readDone() {
		return true
	}
	c.s.Flush()
	c.turn.watched, c.turn.polled = true, false
	if c.turn.holder == nobody && !c.pump.alerted {
		c.wakePump()
	}
	return false
}

// Unwatched implements layer.Layer.
func (c *Conn) Unwatched() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.turn.watched = false
}
