package plain

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/endpoint"
	"github.com/xdpfab/xdpfab/internal/layer"
	"github.com/xdpfab/xdpfab/internal/packet"
)

// chunk is the memory that is allocated at a time. It takes any datagram, and is never
// reused, so that a loan stays valid whatever happens.
const chunk = 1 << 16

// reader is an endpoint.Feed and Waiter. Package net has no read that never waits, so
// a goroutine reads ahead. The socket holds the rest.
type reader struct {
	ahead    chan layer.Message
	woken    chan struct{}
	stopping chan struct{}
	stopped  chan struct{}
	stop     func()          // returns once the goroutine has ended
	last     []layer.Message // what the goroutine had in hand then
	lent     []layer.Message
}

func (r *reader) start(s *socket, icmp func(syscall.Errno)) {
	r.ahead, r.woken = make(chan layer.Message, endpoint.MaxLoan), make(chan struct{}, 1)
	r.stopping, r.stopped = make(chan struct{}), make(chan struct{})
	r.stop = sync.OnceFunc(func() {
		close(r.stopping)
		_ = s.conn.SetReadDeadline(time.Unix(1, 0)) // which fails only once closed
		<-r.stopped
	})
	go r.readAhead(s, icmp)
}

func (r *reader) readAhead(s *socket, icmp func(syscall.Errno)) {
	defer close(r.stopped)
	buf, oob := make([]byte, chunk), make([]byte, 256)
	var free []byte
	for {
		n, oobn, _, from, err := s.conn.ReadMsgUDPAddrPort(buf, oob)
		if errno, _ := errors.AsType[syscall.Errno](bare(err)); isICMP(errno) {
			icmp(errno)
			continue
		}
		if errors.Is(err, net.ErrClosed) || err != nil && r.pause() {
			return
		}
		m := s.message(from, oob[:oobn])
		if err != nil || s.group.IsValid() && m.Local.WithZone("") != s.group.WithZone("") {
			continue
		}
		if len(free) < n {
			free = make([]byte, chunk)
		}
		m.Data, free = free[:copy(free, buf[:n]):n], free[n:]
		select {
		case r.ahead <- m:
			r.Wake()
		case <-r.stopping:
			r.last = []layer.Message{m}
			return
		}
	}
}

// pause follows a failure that may pass, such as a lack of memory. It reports whether to stop.
func (r *reader) pause() bool {
	select {
	case <-r.stopping:
		return true
	case <-time.After(time.Millisecond):
		return false
	}
}

// message is a received one without its data.
func (s *socket) message(from netip.AddrPort, oob []byte) layer.Message {
	m := layer.Message{Peer: netip.AddrPortFrom(from.Addr().Unmap(), from.Port()), Local: s.destination(oob)}
	if local, _ := s.Addrs(); !m.Local.IsValid() && !local.Addr().IsUnspecified() {
		m.Local = local.Addr()
	}
	if s.opts.Timestamps {
		m.Stamp = packet.StampOf(arrival(oob))
	}
	return m
}

func (r *reader) Read(limit int, _ []byte) []layer.Message {
	r.lent = r.lent[:0]
	for len(r.lent) < limit && len(r.ahead) > 0 {
		r.lent = append(r.lent, <-r.ahead)
	}
	select {
	case <-r.stopped:
		if len(r.ahead) == 0 {
			r.lent, r.last = append(r.lent, r.last...), nil
		}
	default:
	}
	return r.lent
}

func (r *reader) Done() bool { return len(r.ahead) > 0 }

func (r *reader) Wait(look func() bool) error {
	for !look() {
		<-r.woken
	}
	return nil
}

func (r *reader) Wake() {
	select {
	case r.woken <- struct{}{}:
	default:
	}
}
