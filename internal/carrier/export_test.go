//go:build linux

package carrier

import (
	"reflect"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/fastpath"
)

// Intercept puts wrap around the TX socket of a *dgram.Endpoint, and returns its lease.
func Intercept(endpoint reflect.Value, wrap func(*fastpath.Lease) batch.Device) *fastpath.Lease {
	c := (*Conn)(endpoint.Elem().FieldByName("base").Elem().UnsafePointer())
	c.selector.mu.Lock()
	defer c.selector.mu.Unlock()
	c.q.Lock()
	defer c.q.Unlock()
	lease := c.home.held.lease
	ring := lease.TX
	ring.Device = wrap(lease)
	c.q.SetRing(ring)
	return lease
}
