package fallback

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/carrier"
	"github.com/xdpfab/xdpfab/internal/cq"
)

// retries outlasts a burst of ICMP errors, each of which fails one write.
const retries = 32

// writeFlushed is the sender's goroutine.
func (q *sender) writeFlushed() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for late := false; !q.aborted; {
		if q.settled == q.flushed || late && q.direct > 0 {
			q.changed.Wait()
			continue
		}
		d := q.at(q.settled)
		q.writing = true
		q.mu.Unlock()
		err := q.write(d.data, d.to)
		q.mu.Lock()
		q.writing = false
		// The socket's deadline is a direct write's, and is lifted when that returns.
		if late = errors.Is(err, os.ErrDeadlineExceeded); !late {
			q.settle(err)
		}
		q.changed.Broadcast()
	}
}

func (q *sender) writeDirect(p []byte, to carrier.Dest) (uint64, error) {
	if q.direct++; !q.writeAt.IsZero() {
		_ = q.s.conn.SetWriteDeadline(q.writeAt) // which fails only once closed
	}
	q.mu.Unlock()
	err := q.write(p, to)
	q.mu.Lock()
	if q.direct--; q.direct == 0 {
		_ = q.s.conn.SetWriteDeadline(time.Time{})
	}
	if q.settled != q.flushed || q.refusal != nil || q.connecting {
		q.changed.Broadcast()
	}
	if err != nil {
		return 0, err
	}
	q.stats.Accepted++
	q.stats.Transmitted++
	q.stats.Kicks++
	return q.stats.Accepted, nil
}

// write waits for room in the socket. It runs without the lock.
func (q *sender) write(p []byte, to carrier.Dest) error {
	if _, peer := q.s.Addrs(); peer.IsValid() {
		return q.writeConnected(p)
	}
	addr, _, err := q.s.scoped(to.Peer.Addr())
	if err != nil {
		return err
	}
	peer := netip.AddrPortFrom(addr, to.Peer.Port())
	if local, _ := q.s.Addrs(); to.Local != local.Addr() {
		if oob := sourceOption(to.Local); oob != nil {
			_, _, err = q.s.conn.WriteMsgUDPAddrPort(p, oob, peer)
			// A reply to a broadcast leaves the source to the route. With no list of subnets,
			// a broadcast address shows by its last bits, and by being refused.
			if err == nil || !to.Local.Is4() || to.Local.As4()[3]&3 != 3 {
				return bare(err)
			}
		}
	}
	_, err = q.s.conn.WriteToUDPAddrPort(p, peer)
	return bare(err)
}

// writeConnected tells an ICMP error about an earlier datagram from a failure of this
// one, which may have the same errno, by whether it comes again.
func (q *sender) writeConnected(p []byte) error {
	var suspect syscall.Errno
	for try := 0; ; try++ {
		_, err := q.s.conn.Write(p)
		errno, _ := errors.AsType[syscall.Errno](err)
		if suspect != 0 && errno == suspect && errno != syscall.ECONNREFUSED {
			return bare(err)
		}
		if suspect != 0 {
			q.icmp.report(suspect)
		}
		if suspect = errno; !carrier.IsICMP(errno) || try == retries {
			return bare(err)
		}
	}
}

// settle gives the oldest datagram its outcome.
func (q *sender) settle(err error) {
	d := q.at(q.settled)
	if q.settled++; errors.Is(err, net.ErrClosed) {
		err = cq.ErrAborted
	}
	if err == nil {
		q.stats.Transmitted++
	} else {
		q.stats.Failed++
		q.lastFailure = err
	}
	if err != nil || d.asked {
		q.complete(cq.Entry{Seq: d.seq, Err: err, Peer: d.to.Peer}, d.asked)
	}
}

func (q *sender) complete(e cq.Entry, asked bool) {
	switch {
	case q.s.opts.Report != nil:
		q.s.opts.Report(e, true)
	case asked:
		q.cq.Fulfil(e)
	default:
		q.cq.Push(e)
	}
}

func (q *sender) idle() bool { return q.settled >= q.flushed && q.direct == 0 }

// drain waits until what was flushed has its outcome, or until giveUp says otherwise.
func (q *sender) drain(giveUp func() error) error {
	before := q.stats.Failed
	for ; !q.idle(); q.changed.Wait() {
		if err := giveUp(); err != nil {
			return err
		}
	}
	if n := q.stats.Failed - before; n > 0 {
		return fmt.Errorf("%d queued datagrams failed, as their completions say: %w", n, q.lastFailure)
	}
	return nil
}

func (q *sender) CloseWrite() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed() {
		return net.ErrClosed
	}
	q.refusal = errShut
	q.flush()
	q.changed.Broadcast()
	return q.drain(func() error {
		switch {
		case q.closed():
			return net.ErrClosed
		case q.writeBy.Passed():
			return os.ErrDeadlineExceeded
		}
		return nil
	})
}

// shut refuses all later sends, and reports whether it was the first to.
func (q *sender) shut() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	first := !q.closed()
	if q.refusal = net.ErrClosed; q.timer != nil {
		q.timer.Stop()
	}
	q.writeBy.Stop()
	q.changed.Broadcast()
	return first
}

// drainWithin flushes first if asked to. Even without patience it gives the goroutine
// the time to write what a socket takes at once.
func (q *sender) drainWithin(patience time.Duration, flush bool) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if flush {
		q.flush()
	}
	over := false
	defer time.AfterFunc(max(patience, abortWait), func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		over = true
		q.changed.Broadcast()
	}).Stop()
	return q.drain(func() error {
		if over {
			return fmt.Errorf("%w: datagrams were still waiting for the link after Config.Linger", os.ErrDeadlineExceeded)
		}
		return nil
	})
}

// abort fails what is left, once the socket is closed.
func (q *sender) abort() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.aborted = true; q.writing || q.direct > 0; {
		q.changed.Wait()
	}
	for q.settled != q.tail {
		q.settle(cq.ErrAborted)
	}
	q.changed.Broadcast()
}
