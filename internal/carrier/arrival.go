//go:build linux

package carrier

import (
	"cmp"
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/internal/bpfclock"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// trace has the companion's datagrams looked at one by one. arrived may be nil.
func (r *receiver) trace(arrived func(*Message, udp.Arrival)) error {
	keepTime, since := r.b.opts.Timestamps, time.Now().UnixNano()
	r.sieve.Store(new(func(m *Message, a udp.Arrival) bool {
		if !r.b.groups.hears(m.Local, a.Link) {
			return false
		}
		if arrived != nil && a.Time != 0 {
			arrived(m, a)
		}
		if keepTime {
			m.Stamp = packet.StampOf(cmp.Or(a.Time, since)) // the kernel starts stamping a moment after it is asked to
		}
		return true
	}))
	if keepTime {
		if _, err := bpfclock.Now(); err != nil { // once it has worked it cannot fail
			return err
		}
	}
	return r.b.socket.Trace()
}

// untrace ends the calls of trace's function.
func (r *receiver) untrace() {
	if r.sieve.Load() != nil {
		_ = r.trace(nil) // the socket's options are set already
	}
}

// monotonicOrigin is what the steering program's clock showed at origin.
var monotonicOrigin = sync.OnceValue(func() time.Duration {
	best, least := time.Duration(0), time.Duration(1<<62)
	for range 8 { // the reading that was least disturbed
		before := now()
		t, err := bpfclock.Now()
		if spread := now() - before; spread < least && err == nil {
			best, least = time.Duration(t)-before-spread/2, spread
		}
	}
	return best
})

// bootTime is when the steering program's clock showed zero, in Unix nanoseconds.
// It moves when the wall clock is set.
func bootTime() int64 {
	t := time.Now()
	return t.UnixNano() - int64(t.Sub(origin)+monotonicOrigin())
}
