package endpoint

import (
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xdpfab/xdpfab/internal/deadline"
	"github.com/xdpfab/xdpfab/internal/layer"
)

const (
	// Reading the socket is a system call, so beside rings it gets only one turn
	// in this many until it has something, and fewer during a spin.
	socketTurn, socketSpin = 32, 256
	// relaxTurns is how many receives pass between calls of Sleeper.Relax.
	relaxTurns = 256
)

// receiver takes turns among an endpoint's sources. What every receive reads comes first
// and together, as a quiet endpoint's memory is in no cache.
type receiver struct {
	ready      atomic.Pointer[Source]  // one that may have read ahead
	sleeper    atomic.Pointer[Sleeper] // nil while the socket does the waiting
	spinTime   time.Duration
	icmp       icmpErrors
	isShut     atomic.Bool
	hadToSleep atomic.Bool // the last await found nothing at its first look
	socketBusy atomic.Bool // it had something at its last turn
	turn       atomic.Uint32
	companion  Source // the socket
	socketState
	sourceList
	readBy deadline.Deadline

	out        *sender
	socketIdle atomic.Bool // it is empty, and will alert us when it is not
	atEnd      atomic.Bool // io.EOF follows the last datagram
	watching   atomic.Bool // a goroutine waits for Readable
	account    spinAccount
	sleep      sleepState
	order      order
}

// request is the arguments of Feed.Read.
type request struct {
	limit int
	into  []byte
}

// sleepState lets one receiver at a time wait for the lanes, and the others for mu.
// Whatever ends the first one's wait, the next looks for itself before it waits.
type sleepState struct {
	asleep atomic.Int32
	mu     sync.Mutex
	look   func() bool // receiver.look, bound once
	in     *Sleeper    // what it waits in
	want   request
	looks  int
	found  *Source
	err    error
}

var noSources = new([]*Source)

func (r *receiver) init(spin time.Duration, socket Feed, out *sender) {
	r.out, r.spinTime = out, spin
	r.readBy.OnPass, r.sleep.look = r.Wake, r.look
	r.polled.Store(noSources)
	r.order.in = r
	r.companion = Source{in: r, feed: socket, kernel: true}
}

func (r *receiver) Receive(limit int) (layer.Loan, error) {
	s, err := r.receive(request{limit: min(limit, MaxLoan)})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Reader gives out the receiver itself, which saves a call through Conn.
func (r *receiver) Reader() layer.Reader { return r }

// Read implements layer.Reader.
func (r *receiver) Read(p []byte) (n int, from netip.AddrPort, err error) {
	if s := r.ready.Load(); s != nil && !r.interrupted() {
		if n, from, ok := s.copyNext(p); ok {
			return n, from, nil
		}
	}
	s, err := r.receive(request{1, p})
	if err != nil {
		return 0, from, err
	}
	m := &s.batch[s.from]
	n, from = copy(p, m.Data), m.Peer
	s.Return()
	return n, from, nil
}

func (r *receiver) receive(want request) (*Source, error) {
	if err := r.trouble(); err != nil {
		return nil, err
	}
	if r.sleeper.Load() == nil && r.spinTime <= 0 {
		return r.receiveQuietly(want)
	}
	turn := r.nextTurn()
	s := r.poll(want, turn, turn%socketTurn == 0)
	if s == nil {
		r.out.Flush()
		s = r.spin(want, turn)
	}
	if s != nil {
		return s, nil
	}
	start := now()
	s, err := r.await(want)
	if err == nil {
		r.account.slept(now() - start)
	}
	return s, err
}

// receiveQuietly is a socket's receive. await has to look before it sleeps, so a look
// ahead of it costs a system call unless it finds something. The last receive foretells that.
func (r *receiver) receiveQuietly(want request) (*Source, error) {
	if !r.hadToSleep.Load() || r.out.q.Pending() {
		if s := r.pollAll(want, false); s != nil {
			return s, nil
		}
		r.out.Flush()
	}
	return r.await(want)
}

func (r *receiver) nextTurn() uint32 {
	turn := r.turn.Add(1)
	if turn%relaxTurns == 0 {
		if sleeper := r.sleeper.Load(); sleeper != nil {
			(*sleeper).Relax()
		}
	}
	return turn
}

// interrupted reports whether trouble would return something.
func (r *receiver) interrupted() bool {
	return r.isShut.Load() || r.readBy.Passed() || r.icmp.pending.Load() != 0
}

// trouble returns why a receive should end now.
func (r *receiver) trouble() error {
	switch {
	case r.isShut.Load():
		return net.ErrClosed
	case !r.readBy.Passed():
		return r.icmp.take()
	case r.atEnd.Load() && len(*r.polled.Load()) == 0 && !r.socketHasMore():
		return io.EOF
	}
	return os.ErrDeadlineExceeded
}

// poll looks at every ring, and at the socket if it is due. Whichever comes
// first changes with the turn.
func (r *receiver) poll(want request, turn uint32, socketDue bool) *Source {
	if len(*r.polled.Load()) == 0 {
		return r.pollSocket(want, false)
	}
	if socketDue || turn&1 == 0 && r.socketBusy.Load() {
		if s := r.pollSocket(want, false); s != nil {
			return s
		}
	}
	s := r.pollEach(want, turn/2, false)
	if s == nil && r.socketBusy.Load() {
		return r.pollSocket(want, false)
	}
	return s
}

// SocketReadable has the socket read at the next turn.
func (r *receiver) SocketReadable() {
	if !r.socketBusy.Load() {
		r.socketBusy.Store(true)
	}
	r.Wake()
}

func (r *receiver) TryReceive(limit int) (layer.Loan, error) {
	if r.interrupted() {
		if err := r.trouble(); err != nil {
			return nil, err
		}
	}
	// Beside rings, the socket is read only when it may have something.
	atEnd, rings := r.atEnd.Load(), len(*r.polled.Load()) > 0
	socketDue := !r.socketIdle.Load() && !r.socketBusy.Load()
	s := r.poll(request{limit: min(limit, MaxLoan)}, r.turn.Load(), socketDue)
	if rings && !atEnd && !r.socketBusy.Load() && !r.socketIdle.Swap(true) &&
		!r.out.socket.Alert(func() { r.socketIdle.Store(false) }) {
		r.socketIdle.Store(false)
	}
	if s != nil {
		r.nextTurn()
		return s, nil
	}
	r.out.Flush()
	if atEnd && !r.spill.unread() {
		return nil, io.EOF
	}
	return nil, r.icmp.take() // which reading the socket can bring to light
}

func (r *receiver) Alert(fn func()) bool {
	quiet := func() bool { return r.sleeper.Load() == nil && len(*r.polled.Load()) == 0 }
	// A socket that has become busy meanwhile may get rings, which alert nobody.
	return quiet() && r.out.socket.Alert(fn) && quiet()
}

// EndReceiving makes receives give io.EOF once they have had all that has arrived. The
// rings are retired already, and the socket's Feed returns only what it has begun.
func (r *receiver) EndReceiving() {
	r.atEnd.Store(true)
	r.Wake()
}

// shut ends every receive, now and later.
func (r *receiver) shut() {
	r.isShut.Store(true)
	r.Wake()
}

func (r *receiver) close() {
	r.shut()
	r.readBy.Stop()
	r.companion.Retire(false, func() {})
	r.companion.awaitFree()
}

// ReadReady implements layer.ReadAheader.
func (r *receiver) ReadReady(p []byte) (n int, from netip.AddrPort, ok bool) {
	if s := r.ready.Load(); s != nil && !r.interrupted() {
		return s.copyNext(p)
	}
	return 0, from, false
}
