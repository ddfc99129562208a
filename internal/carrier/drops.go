//go:build linux

package carrier

// Drops are the parts of Stats.Dropped, but for Invalid.
type Drops struct {
	Ring   uint64 // found an RX ring full, or no free frame
	Socket uint64 // the kernel discarded them at the companion
	Unread uint64 // were taken in, and never reached the application
}

// Drops tells Stats.Dropped apart by cause.
func (c *Conn) Drops() Drops {
	return Drops{Ring: c.ringDrops(), Socket: c.socket.Dropped(), Unread: c.forfeited.Load()}
}
