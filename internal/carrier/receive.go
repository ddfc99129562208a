//go:build linux

package carrier

import (
	"net"
	"os"
	"sync/atomic"

	"github.com/xdpfab/xdpfab/internal/deadline"
	"github.com/xdpfab/xdpfab/internal/udp"
)

const (
	// Reading the socket is a system call, so beside rings it gets only one turn
	// in this many until it has something, and fewer during a spin.
	socketTurn, socketSpin = 32, 256

	firstBuffers = 8
)

// receiver takes turns among an endpoint's sources.
type receiver struct {
	sourceList
	sleeper
	b         *binding
	flush     func() // runs before a wait
	companion source

	turn       atomic.Uint32
	socketBusy atomic.Bool // it had something at its last turn
	account    spinAccount
	ready      atomic.Pointer[source] // one that may have read ahead
	invalid    atomic.Uint64
	forfeited  atomic.Uint64

	sieve        atomic.Pointer[func(*Message, udp.Arrival) bool] // see udp.Reader
	socketShared atomic.Bool                                      // what arrives on it is for a successor
	alert        socketAlert

	readBy deadline.Deadline
	icmp   icmpErrors
	isShut atomic.Bool
	ended  atomic.Pointer[error] // what follows the last datagram
}

func (r *receiver) init(b *binding, flush func()) {
	r.b, r.flush, r.readBy.OnPass = b, flush, r.wake
	r.polled.Store(new([]*source))
	r.companion.in, r.companion.kernel, r.companion.fd = r, true, -1
}

func (r *receiver) open() error {
	r.companion.feed = r.newSocketFeed()
	if r.b.opts.Timestamps || r.b.groups.exclusive {
		if err := r.trace(nil); err != nil {
			return err
		}
	}
	return r.b.socket.Control(func(fd int) error {
		r.companion.fd = fd
		return r.sleeper.open(r, fd)
	})
}

func (r *receiver) newSocketFeed() socketFeed {
	local, _ := r.b.Addrs()
	buffers := firstBuffers
	if r.b.opts.KernelOnly {
		buffers = udp.BusyBuffers // growing amid traffic would stall it
	}
	return socketFeed{r.b.socket.NewReader(buffers, local.Addr(), r.b.zone), r}
}

func (r *receiver) Receive(limit int) (Loan, error) {
	limit = min(limit, maxLoan)
	if err := r.trouble(); err != nil {
		return nil, err
	}
	turn := r.turn.Add(1)
	if turn%relaxTurns == 0 {
		r.relax()
	}
	s := r.poll(limit, turn, turn%socketTurn == 0)
	if s == nil {
		r.flush()
		s = r.spin(limit, turn)
	}
	if s != nil {
		return s, nil
	}
	start := now()
	s, err := r.sleep(limit)
	if err != nil {
		return nil, err
	}
	r.account.slept(now() - start)
	return s, nil
}

// trouble returns why a receive should end now.
func (r *receiver) trouble() error {
	switch {
	case r.isShut.Load():
		return net.ErrClosed
	case r.readBy.Passed():
		if ended := r.ended.Load(); ended != nil && len(*r.polled.Load()) == 0 {
			return *ended
		}
		return os.ErrDeadlineExceeded
	}
	return r.icmp.take()
}

// poll looks at every ring, and at the socket if it is due. Whichever comes
// first changes with the turn.
func (r *receiver) poll(limit int, turn uint32, socketDue bool) *source {
	rings := *r.polled.Load()
	if len(rings) == 0 {
		return r.pollSocket(limit, false)
	}
	if socketDue || turn&1 == 0 && r.socketBusy.Load() {
		if s := r.pollSocket(limit, false); s != nil {
			return s
		}
	}
	s := r.pollEach(limit, turn/2, false)
	if s == nil && r.socketBusy.Load() {
		return r.pollSocket(limit, false)
	}
	return s
}

func (r *receiver) pollSocket(limit int, sleeper bool) *source {
	got := r.companion.take(limit, sleeper)
	if r.socketBusy.Load() != got {
		r.socketBusy.Store(got)
	}
	if got {
		return &r.companion
	}
	return nil
}

// end makes receives fail with why once they have had all that has arrived. The
// rings are retired already.
func (r *receiver) end(why error) {
	r.retire(&r.companion, true, func() {})
	r.ended.CompareAndSwap(nil, &why)
	r.wake()
}

// shut ends every receive, now and later.
func (r *receiver) shut() {
	r.isShut.Store(true)
	r.wake()
}

func (r *receiver) close() {
	r.shut()
	r.readBy.Stop()
	r.sleeper.close()
	r.alert.close()
	r.companion.retire(func() {})
	r.companion.awaitFree()
}
