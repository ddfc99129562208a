//go:build linux

package carrier

func (c *Conn) witnessed([]byte) {}
