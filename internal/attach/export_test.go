//go:build linux

package attach

import (
	"errors"
	"reflect"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/rxring"
)

// Intercept puts wrap around the TX socket of a *dgram.Endpoint, and returns its lease.
func Intercept(endpoint reflect.Value, wrap func(*fastpath.Lease) batch.Device) *fastpath.Lease {
	c := conn(endpoint)
	lease := c.held()[0].lease
	ring := lease.TX
	ring.Device = wrap(lease)
	c.Rearrange(func(q *batch.Queue) { q.SetRing(ring) })
	return lease
}

// BetweenKicks has fn called after each kick of an endpoint's ring, which is otherwise as it was.
func BetweenKicks(endpoint reflect.Value, fn func(refused bool)) {
	Intercept(endpoint, func(l *fastpath.Lease) batch.Device { return watched{l.TX.Device, fn} })
}

type watched struct {
	batch.Device
	after func(refused bool)
}

func (w watched) Kick() error {
	err := w.Device.Kick()
	w.after(errors.Is(err, syscall.EBUSY))
	return err
}

// Pollers returns the NAPI IDs that the kernel has for an endpoint's polling sockets,
// and how many rings are in a stream. Nobody may be receiving.
func Pollers(endpoint reflect.Value) (ids map[int]bool, streaming int) {
	ids = map[int]bool{}
	for _, r := range conn(endpoint).held()[0].rx {
		id, inStream := r.feed.Poller()
		if id != 0 {
			ids[id] = true
		}
		if inStream {
			streaming++
		}
	}
	return ids, streaming
}

// AwaitPasses makes BusyPoll wait that long for the datagram that it learns from.
func AwaitPasses(t testing.TB, d time.Duration) {
	before := rxring.PassWait
	rxring.PassWait = d
	t.Cleanup(func() { rxring.PassWait = before })
}

// PollSlowStreams makes the default poll at the pace that a test keeps under any load.
func PollSlowStreams(t testing.TB) {
	before := rxring.FastLap
	rxring.FastLap = time.Minute
	t.Cleanup(func() { rxring.FastLap = before })
}

func conn(endpoint reflect.Value) *Conn {
	return (*Conn)(endpoint.Elem().FieldByName("base").Elem().UnsafePointer())
}
