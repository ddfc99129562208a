package batch

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
)

// Datagram is on its way to a kernel socket.
type Datagram struct {
	Data      []byte
	Peer      netip.AddrPort
	Source    netip.Addr // zero leaves it to the route
	Scope     int        // the interface that the kernel has to be told, or 0
	Interface int        // the one that the route names
	ECN       uint8
	// Unresolved says that the kernel may hold it for seconds, while it looks for
	// NextHop.
	Unresolved bool
	NextHop    netip.Addr
	// Witness asks the socket for evidence that the datagram has left.
	Witness bool
}

// Socket is a kernel UDP socket that never blocks.
type Socket interface {
	// Send says that the first sent of ds left, and that the next failed ended
	// with err. It does nothing with the rest, and with none at all if it has no
	// room. Each Data begins in memory where the one before it ends.
	Send(ds []Datagram) (sent, failed int, err error)
	// SendRun sends the first of ps as one GSO batch addressed like d. They have
	// one length, but the last may be shorter. It may take none. err is the
	// outcome of those taken.
	SendRun(d Datagram, ps [][]byte) (taken int, err error)
}

// noSocket stands in for a Config.Socket that is nil.
type noSocket struct{}

var errNoSocket = advice.Add(syscall.ENOTSOCK, "the queue has no kernel socket: set Config.Socket")

func (noSocket) Send(ds []Datagram) (sent, failed int, err error) { return 0, len(ds), errNoSocket }
func (noSocket) SendRun(Datagram, [][]byte) (int, error)          { return 0, nil }

const (
	socketBatch = 64    // the most segments in a GSO send, on older kernels
	socketBytes = 65487 // and the most bytes
	socketRun   = 128   // the most segments since Linux 6.9
	maxDatagram = 65535
)

type socketLane struct {
	q    *Queue
	ds   []Datagram
	tags []tag
	next int  // the first of ds without an outcome
	due  bool // some of ds have been flushed
	data []byte
	one  [1]Datagram
}

type tag struct {
	seq   uint64
	asked bool
}

// Post copies d for the kernel socket. It returns the seq, or 0 if there is no
// room even after a flush.
func (q *Queue) Post(d Datagram, o Options) uint64 {
	l := &q.socket
	if !l.fits(len(d.Data)) {
		if q.Flush(); !l.fits(len(d.Data)) {
			return 0
		}
	}
	if len(l.ds) == 0 {
		q.socketFirst = !slices.ContainsFunc(q.rings, (*ringLane).busy)
	}
	d.ECN = o.ECN
	l.add(&d, tag{q.stats.Accepted + 1, o.Confirm})
	return q.accepted(!o.More || len(l.ds) == socketBatch)
}

// Write flushes and gives d straight to the kernel socket. What the kernel
// refuses is not accepted. It returns 0 and no error if there is no room.
func (q *Queue) Write(d Datagram, o Options) (uint64, error) {
	l := &q.socket
	if q.Flush(); len(l.ds) > 0 {
		return 0, nil
	}
	d.ECN = o.ECN
	l.one[0] = d
	sent, failed, err := q.cfg.Socket.Send(l.one[:])
	l.one[0] = Datagram{}
	q.stats.Kicks++
	// ENOBUFS is a drop further down, which a socket's write does not return.
	if sent+failed == 0 || failed > 0 && !errors.Is(err, syscall.ENOBUFS) {
		return 0, err
	}
	q.stats.Accepted++
	q.stats.KernelSent += uint64(sent)
	l.report(&d, tag{q.stats.Accepted, o.Confirm}, err)
	return q.stats.Accepted, nil
}

// WriteRun gives the kernel socket the equal-sized datagrams that begin ps, each
// addressed like d, without copying them first. It returns their number. That is
// 0 where Post is the way: if something is queued, or others could join them.
func (q *Queue) WriteRun(d Datagram, ps [][]byte, more bool) int {
	if len(ps) == 0 || len(ps[0]) == 0 || q.Pending() {
		return 0
	}
	size := len(ps[0])
	n, fit := 1, socketBytes/size
	for n < min(socketRun, fit, len(ps)) && len(ps[n]) == size {
		n++
	}
	if n < min(socketBatch, fit, len(ps)) && len(ps[n]) > 0 && len(ps[n]) < size && n > 1 {
		n++ // the last segment may be shorter
	}
	if n == 1 || n < min(socketBatch, fit) && (more || n < len(ps)) {
		return 0
	}
	q.stats.Kicks++
	n, err := q.cfg.Socket.SendRun(d, ps[:n])
	if err == nil {
		q.stats.Accepted += uint64(n)
		q.stats.Transmitted += uint64(n)
		q.stats.KernelSent += uint64(n)
		return n
	}
	for range n {
		q.stats.Accepted++
		q.socket.report(&d, tag{seq: q.stats.Accepted}, err)
	}
	return n
}

// add queues a copy of d.
func (l *socketLane) add(d *Datagram, t tag) {
	if l.data == nil {
		l.data = make([]byte, 0, maxDatagram)
	}
	start := len(l.data)
	l.data = append(l.data, d.Data...)
	l.ds, l.tags = append(l.ds, *d), append(l.tags, t)
	l.ds[len(l.ds)-1].Data = l.data[start:]
}

func (l *socketLane) fits(size int) bool {
	return len(l.ds) == 0 || len(l.ds) < socketBatch && len(l.data)+size <= socketBytes
}

func (l *socketLane) push() {
	if !l.due {
		return
	}
	l.q.stats.Kicks++
	for l.next < len(l.ds) {
		sent, failed, err := l.q.cfg.Socket.Send(l.ds[l.next:])
		if sent+failed == 0 {
			return
		}
		l.q.stats.KernelSent += uint64(sent)
		l.settle(sent, nil)
		l.settle(failed, err)
	}
	l.due = false
	l.ds, l.tags, l.data, l.next = l.ds[:0], l.tags[:0], l.data[:0], 0
}

func (l *socketLane) settle(n int, err error) {
	for end := l.next + n; l.next < end; l.next++ {
		l.report(&l.ds[l.next], l.tags[l.next], err)
	}
}

func (l *socketLane) report(d *Datagram, t tag, err error) {
	l.q.settle(Outcome{Seq: t.seq, Peer: d.Peer, Err: err, Asked: t.asked, Kernel: true, Interface: d.Interface})
}

func (l *socketLane) withdraw(doomed func(*Datagram) bool, cause error) {
	ds, tags := l.ds[l.next:], l.tags[l.next:]
	l.ds, l.tags, l.data, l.next = l.ds[:0], l.tags[:0], l.data[:0], 0
	for i, d := range ds {
		if doomed(&d) {
			l.report(&d, tags[i], cause)
			continue
		}
		l.add(&d, tags[i])
	}
	l.due = l.due && len(l.ds) > 0
}
