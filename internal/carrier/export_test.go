package carrier

import (
	"syscall"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/fastpath"
)

// Intercept puts wrap around the TX socket of the Conn that raw came from, and
// returns its lease.
func Intercept(raw syscall.RawConn, wrap func(*fastpath.Lease) batch.Device) *fastpath.Lease {
	c := raw.(rawConn).c
	c.q.Lock()
	defer c.q.Unlock()
	ring := c.lease.TX
	ring.Device = wrap(c.lease)
	c.q.SetRing(ring)
	return c.lease
}
