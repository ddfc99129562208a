package fallback

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/carrier"
	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/deadline"
)

const (
	defaultTxRing   = 256
	defaultMaxDelay = time.Millisecond
	fullBatch       = 32
)

var (
	errNoPeer    = advice.Add(syscall.EDESTADDRREQ, "the endpoint has no peer: give an address, or call Connect")
	errOtherPeer = advice.Add(syscall.EISCONN, "the endpoint is connected: send to its peer, or use Listen to reach several")
	errNoPort    = advice.Add(syscall.EINVAL, "the address has no port: give the peer's")
	errFamily    = advice.Add(syscall.EAFNOSUPPORT, `the endpoint is of the other address family: listen on "udp" and a wildcard to reach both`)
	errShut      = advice.Add(syscall.EPIPE, "CloseWrite has ended sending")
)

// sender queues datagrams and gives each an outcome.
type sender struct {
	s       *socket
	icmp    *icmpErrors
	cq      *cq.Queue
	writeBy deadline.Deadline

	mu      sync.Mutex // guards the rest, and is not held during a write
	changed sync.Cond
	ring    []datagram
	// settled ≤ flushed ≤ tail are positions in the ring.
	settled, flushed, tail uint64
	timer                  *time.Timer // for MaxDelay; nil if there is none
	writing                bool        // the goroutine is in a write
	direct                 int         // callers that are in a write of their own
	writeAt                time.Time   // the deadline, which the socket has only for those
	connecting             bool
	refusal, lastFailure   error
	aborted                bool
	stats                  carrier.Stats
}

type datagram struct {
	data  []byte
	to    carrier.Dest
	seq   uint64
	asked bool
}

func (q *sender) init(s *socket, icmp *icmpErrors) {
	q.s, q.icmp, q.cq, q.ring = s, icmp, cq.New(s.opts.Completions), make([]datagram, cmp.Or(s.opts.TxRing, defaultTxRing))
	q.changed.L, q.writeBy.OnPass = &q.mu, q.wake
	if s.opts.MaxDelay >= 0 {
		q.timer = time.AfterFunc(math.MaxInt64, q.Flush)
	}
}

func (q *sender) wake() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.changed.Broadcast()
}

func (q *sender) at(position uint64) *datagram { return &q.ring[position%uint64(len(q.ring))] }

func (q *sender) Completions() *cq.Queue { return q.cq }

func (q *sender) Send(p []byte, flags carrier.Flags) (uint64, error) {
	return q.SendTo(p, carrier.Dest{}, flags)
}

func (q *sender) SendTo(p []byte, to carrier.Dest, flags carrier.Flags) (uint64, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.send(p, to, flags)
}

func (q *sender) SendBatch(ps [][]byte, flags carrier.Flags) (n int, last uint64, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for n, p := range ps {
		seq, err := q.send(p, carrier.Dest{}, flags|carrier.More)
		if err != nil {
			return n, last, err
		}
		last = seq
	}
	if flags&carrier.More == 0 {
		q.flush()
	}
	return len(ps), last, nil
}

func (q *sender) Flush() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.flush()
}

func (q *sender) flush() {
	if q.flushed != q.tail && !q.aborted {
		q.flushed = q.tail
		q.stats.Kicks++
		q.changed.Broadcast()
	}
}

// send accepts p, waiting for room if it may. Whenever it fails it flushes.
func (q *sender) send(p []byte, to carrier.Dest, flags carrier.Flags) (seq uint64, err error) {
	// Write returns the system's refusal, so it writes by itself, after what came before.
	direct, before := flags == carrier.AsSocket, q.tail
	for {
		var dest carrier.Dest
		switch dest, err = q.check(len(p), to, flags); {
		case err != nil:
		case !q.connecting && direct && q.settled >= before:
			return q.writeDirect(p, dest)
		case !q.connecting && !direct && q.tail-q.settled < uint64(len(q.ring)):
			if seq, err = q.enqueue(p, dest, flags); err == nil {
				return seq, nil
			}
		case flags&carrier.DontWait != 0:
			err = cq.ErrAgain
		}
		if q.flush(); err != nil {
			return 0, err
		}
		q.changed.Wait()
	}
}

// check returns the full address of a datagram that may be sent.
func (q *sender) check(size int, to carrier.Dest, flags carrier.Flags) (_ carrier.Dest, err error) {
	switch {
	case q.refusal != nil:
		return to, q.refusal
	case q.writeBy.Passed():
		return to, os.ErrDeadlineExceeded
	}
	if to.Peer, err = q.peerFor(to.Peer); err != nil {
		return to, err
	}
	if to.Local = to.Local.Unmap(); to.Local.IsValid() && !to.Local.IsUnspecified() && to.Local.Is4() != to.Peer.Addr().Is4() {
		return to, advice.Add(syscall.EADDRNOTAVAIL, fmt.Sprintf("cannot send to %v from %v: use an address of the same family", to.Peer.Addr(), to.Local))
	}
	asSocket, limit := flags&carrier.AsSocket != 0, q.s.PayloadLimit(to.Peer)
	if asSocket && !q.s.opts.DontFragment {
		limit = payloadLimit(math.MaxInt, to.Peer.Addr())
	}
	switch {
	case size > limit:
		err = advice.Add(syscall.EMSGSIZE, fmt.Sprintf("%d bytes, and the path takes %d: send less", size, limit))
	case asSocket:
		err = q.icmp.take()
	}
	return to, err
}

func (q *sender) peerFor(to netip.AddrPort) (netip.AddrPort, error) {
	addr := to.Addr().Unmap()
	switch _, peer := q.s.Addrs(); {
	case peer.IsValid():
		if to == (netip.AddrPort{}) || to.Port() == peer.Port() && addr.WithZone("") == peer.Addr().WithZone("") {
			return peer, nil
		}
		return to, errOtherPeer
	case to == netip.AddrPort{}:
		return to, errNoPeer
	case to.Port() == 0:
		return to, errNoPort
	case addr.IsValid() && !addr.IsUnspecified():
	case q.s.v4 && (addr.Is4() || !q.s.v6):
		addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	default:
		addr = netip.IPv6Loopback()
	}
	if !q.s.carries(addr) {
		return to, errFamily
	}
	_, _, err := q.s.scoped(addr)
	return netip.AddrPortFrom(addr, to.Port()), err
}

func (q *sender) enqueue(p []byte, to carrier.Dest, flags carrier.Flags) (uint64, error) {
	asked := flags&carrier.TransmitComplete != 0
	if asked && q.s.opts.Report == nil && !q.cq.Reserve() {
		return 0, cq.ErrFull
	}
	q.stats.Accepted++
	d := q.at(q.tail)
	*d = datagram{append(d.data[:0], p...), to, q.stats.Accepted, asked}
	q.tail++
	switch waiting := q.tail - q.flushed; {
	case flags&carrier.More == 0 || waiting >= fullBatch:
		q.flush()
	case waiting == 1 && q.timer != nil:
		q.timer.Reset(cmp.Or(q.s.opts.MaxDelay, defaultMaxDelay))
	}
	return d.seq, nil
}

func (q *sender) Connect(ctx context.Context, to netip.AddrPort) error {
	defer context.AfterFunc(ctx, q.wake)()
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, peer := q.s.Addrs(); !q.closed() && (peer.IsValid() || q.connecting) {
		q.flush()
		return advice.Add(syscall.EISCONN, "the endpoint has a peer: open another for a second one")
	}
	// What is queued has to leave first, as it may be for others.
	q.connecting = true
	defer func() { q.connecting = false; q.changed.Broadcast() }()
	for q.flush(); !q.closed() && ctx.Err() == nil && !q.idle(); {
		q.changed.Wait()
	}
	if q.closed() {
		return net.ErrClosed
	}
	peer, err := q.peerFor(to)
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return err
	}
	return q.s.connect(peer)
}

func (q *sender) closed() bool { return errors.Is(q.refusal, net.ErrClosed) }

func (q *sender) SetWriteDeadline(t time.Time) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed() {
		return net.ErrClosed
	}
	if q.writeAt = t; q.direct > 0 {
		_ = q.s.conn.SetWriteDeadline(t) // which fails only once closed
	}
	q.writeBy.Set(t)
	q.changed.Broadcast()
	return nil
}
