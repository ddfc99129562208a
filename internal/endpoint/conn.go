package endpoint

import (
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// Conn is a layer.Layer but for Info, which its Owner adds.
type Conn struct {
	receiver
	sender
	owner    Owner
	closing  atomic.Bool
	released sync.Once
}

// Init precedes every other use. The socket must give its ICMP errors to c, and feed reads it.
func (c *Conn) Init(o *layer.Options, owner Owner, socket Socket, feed Feed, router Router) {
	c.owner = owner
	c.sender.init(o, socket, router, &c.receiver.icmp)
	c.receiver.init(o.Spin, feed, &c.sender)
	if o.Coalesce {
		c.ahead = &c.ready
	}
}

var errNotFramed = advice.Add(syscall.EINVAL, "Commit needs Config.Framed at both ends")

func (c *Conn) Commit(uint64) error { return errNotFramed }

// Stats leaves out what rings have dropped, which the Owner knows.
func (c *Conn) Stats() layer.Stats {
	c.socket.ReadErrors(false)
	out := c.Sent()
	s := layer.Stats{
		Accepted: out.Accepted, Transmitted: out.Transmitted, Failed: out.Failed, Unconfirmed: out.Unconfirmed,
		KernelSent: out.KernelSent, Kicks: out.Kicks,
		Dropped: c.Unread() + c.socket.Dropped(), ICMPErrors: c.receiver.icmp.count.Load(), Overruns: c.cq.Overruns(),
	}
	s.Received, s.KernelReceived = c.Received()
	return s
}
