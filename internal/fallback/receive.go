package fallback

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/carrier"
	"github.com/xdpfab/xdpfab/internal/deadline"
	"github.com/xdpfab/xdpfab/internal/packet"
)

const (
	// maxAhead bounds the datagrams that are read ahead. The socket holds the rest.
	maxAhead = 64
	// chunk is the memory that is allocated at a time. It takes any datagram, and is
	// never reused, so that a loan stays valid whatever happens.
	chunk = 1 << 16
)

// receiver lends what its goroutine has read.
type receiver struct {
	s       *socket
	icmp    *icmpErrors
	flush   func()
	readBy  deadline.Deadline
	stopped chan struct{} // closed when the goroutine has ended
	loans   sync.Pool

	mu                  sync.Mutex // guards the rest
	changed             sync.Cond
	ahead               []carrier.Message
	stopping, closed    bool
	ended               error // what reads give once nothing is ahead
	received, forfeited uint64
}

func (r *receiver) init(s *socket, icmp *icmpErrors, flush func()) {
	r.s, r.icmp, r.flush, r.stopped = s, icmp, flush, make(chan struct{})
	r.changed.L, r.readBy.OnPass, r.loans.New = &r.mu, r.wake, func() any { return &loan{r: r} }
}

func (r *receiver) wake() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changed.Broadcast()
}

// readAhead is the receiver's goroutine.
func (r *receiver) readAhead() {
	defer close(r.stopped)
	err := r.readUntilStopped()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended = err; r.stopping {
		r.ended = io.EOF
	}
	r.changed.Broadcast()
}

func (r *receiver) readUntilStopped() error {
	buf, oob, free := make([]byte, chunk), make([]byte, 256), []byte{}
	for {
		n, oobn, _, from, err := r.s.conn.ReadMsgUDPAddrPort(buf, oob)
		if errno, _ := errors.AsType[syscall.Errno](err); carrier.IsICMP(errno) {
			r.icmp.report(errno)
			continue
		} else if err != nil {
			return bare(err)
		}
		m := carrier.Message{Peer: netip.AddrPortFrom(from.Addr().Unmap(), from.Port()), Local: r.s.destination(oob[:oobn])}
		if local, _ := r.s.Addrs(); !m.Local.IsValid() && !local.Addr().IsUnspecified() {
			m.Local = local.Addr()
		}
		if r.s.group.IsValid() && m.Local.WithZone("") != r.s.group.WithZone("") {
			continue
		}
		if r.s.opts.Timestamps {
			m.Stamp = packet.StampOf(arrival(oob[:oobn]))
		}
		if len(free) < n {
			free = make([]byte, chunk)
		}
		m.Data, free = free[:copy(free, buf[:n]):n], free[n:]
		if !r.add(m) {
			return nil
		}
	}
}

// add waits for room for the next message, and reports whether to go on.
func (r *receiver) add(m carrier.Message) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ahead = append(r.ahead, m)
	r.changed.Broadcast()
	for len(r.ahead) >= maxAhead && !r.stopping {
		r.changed.Wait()
	}
	return !r.stopping
}

func (r *receiver) Receive(limit int) (carrier.Loan, error) {
	if l, err := r.TryReceive(limit); l != nil || err != nil {
		return l, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for ; ; r.changed.Wait() {
		if l, err := r.lend(limit); l != nil || err != nil {
			return l, err
		}
	}
}

func (r *receiver) TryReceive(limit int) (carrier.Loan, error) {
	r.mu.Lock()
	l, err := r.lend(limit)
	if r.mu.Unlock(); l == nil && err == nil {
		r.flush()
	}
	return l, err
}

func (r *receiver) lend(limit int) (carrier.Loan, error) {
	switch {
	case r.closed:
		return nil, net.ErrClosed
	case r.readBy.Passed():
		return nil, os.ErrDeadlineExceeded
	}
	if err := r.icmp.take(); err != nil {
		return nil, err
	}
	if len(r.ahead) == 0 {
		return nil, r.ended
	}
	if len(r.ahead) >= maxAhead {
		r.changed.Broadcast()
	}
	l, n := r.loans.Get().(*loan), min(limit, len(r.ahead))
	l.messages, r.ahead = append(l.messages[:0], r.ahead[:n]...), append(r.ahead[:0], r.ahead[n:]...)
	r.received += uint64(n)
	return l, nil
}

func (r *receiver) SetReadDeadline(t time.Time) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return net.ErrClosed
	}
	r.readBy.Set(t)
	r.changed.Broadcast()
	return nil
}

func (r *receiver) CloseRead() error {
	r.mu.Lock()
	closed := r.closed
	r.stopping = true
	r.changed.Broadcast()
	if r.mu.Unlock(); closed {
		return net.ErrClosed
	}
	_ = r.s.conn.SetReadDeadline(time.Unix(1, 0)) // which fails only once closed
	<-r.stopped
	return nil
}

// shut ends the reads in progress, and refuses later ones.
func (r *receiver) shut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopping, r.closed = true, true
	r.readBy.Stop()
	r.changed.Broadcast()
}

type loan struct {
	r        *receiver
	messages []carrier.Message
}

func (l *loan) Messages() []carrier.Message { return l.messages }
func (l *loan) Kernel() bool                { return true }
func (l *loan) Return()                     { l.r.loans.Put(l) }

func (l *loan) Forfeit(n int) {
	l.r.mu.Lock()
	defer l.r.mu.Unlock()
	l.r.received -= uint64(n)
	l.r.forfeited += uint64(n)
}
