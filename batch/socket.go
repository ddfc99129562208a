package batch

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"

	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/spare"
)

// Datagram is on its way to a kernel socket.
type Datagram struct {
	Data      []byte
	Peer      netip.AddrPort
	Source    netip.Addr // zero leaves it to the route
	Scope     int        // the interface that the kernel has to be told, or 0
	Interface int        // the one that the route names, or 0
	ECN       uint8
	Label     uint32 // the IPv6 flow label; 0 leaves it to the kernel
	// Unresolved says that the kernel may hold it for seconds, while it looks for
	// NextHop.
	Unresolved bool
	NextHop    netip.Addr
	// Control is control messages that replace Source and ECN. A datagram that has them
	// is for Write, or for Put with Now and without More.
	Control []byte
}

func datagramOn(path *connect.Path, p []byte) Datagram {
	return Datagram{
		Data: p, Peer: path.Peer, Source: path.Source, Scope: path.Scope, Interface: path.Interface,
		Unresolved: path.Unresolved, NextHop: path.NextHop, Control: path.Control, Label: path.Label(),
	}
}

// Socket is a kernel UDP socket that does not wait for room.
type Socket interface {
	// Send says that the first sent of ds left, and that the next failed ended
	// with err. It does nothing with the rest, and with none at all if it has no
	// room. Each Data begins in memory where the one before it ends. With now, ds is
	// one datagram, which also fails for an ICMP error that a socket would return.
	Send(ds []Datagram, now bool) (sent, failed int, err error)
	// SendRun sends the first of ps as one GSO batch addressed like d. They have
	// one length, but the last may be shorter. It may take none. err is the
	// outcome of those taken.
	SendRun(d Datagram, ps [][]byte) (taken int, err error)
	// TakesGSO reports whether SendRun is worth a try on the interface with this index.
	TakesGSO(link, size int) bool
	// Holding reports whether the host still has a datagram that was sent, and
	// AwaitsNextHop whether it may keep that for seconds.
	Holding() bool
	AwaitsNextHop() bool
}

// NoGSO has the methods of a Socket that sends datagrams one by one.
type NoGSO struct{}

// SendRun takes nothing.
func (NoGSO) SendRun(Datagram, [][]byte) (int, error) { return 0, nil }

// TakesGSO is false.
func (NoGSO) TakesGSO(_, _ int) bool { return false }

// Holding is false.
func (NoGSO) Holding() bool { return false }

// AwaitsNextHop is false.
func (NoGSO) AwaitsNextHop() bool { return false }

// noSocket stands in for a Config.Socket that is nil.
type noSocket struct{ NoGSO }

var errNoSocket = advice.Add(syscall.ENOTSOCK, "the queue has no kernel socket: set Config.Socket")

func (noSocket) Send(ds []Datagram, _ bool) (sent, failed int, err error) {
	return 0, len(ds), errNoSocket
}

const (
	socketBatch = 64    // the most segments in a GSO send, before Linux 6.9
	socketBytes = 65487 // and the most bytes
	maxDatagram = 65535
)

// socketLane holds copies of the datagrams that wait for the socket.
type socketLane struct {
	q     *Queue
	*post      // nil while none waits, so that a quiet queue has no buffer
	due   bool // some have been flushed
	one   [1]Datagram
}

// post is a batch for the socket.
type post struct {
	ds   []Datagram
	tags []tag
	data []byte
	next int // the first of ds without an outcome
}

var posts = spare.List[post]{New: func() *post { return &post{data: make([]byte, 0, maxDatagram)} }}

type tag struct {
	seq   uint64
	asked bool
}

// post copies d for the socket. It returns the seq, or 0 if there is no room even
// after a flush.
func (q *Queue) post(d *Datagram, o Options) uint64 {
	l := &q.socket
	if !l.fits(len(d.Data)) {
		q.Flush()
	}
	if !l.fits(len(d.Data)) {
		return 0
	}
	if l.post == nil {
		q.socketFirst = !slices.ContainsFunc(q.rings, (*ringLane).busy)
	}
	l.add(d, tag{q.stats.Accepted + 1, o.Confirm})
	return q.accepted(!o.More || len(l.ds) == socketBatch)
}

// Write flushes and gives d straight to the socket. What the socket refuses is not
// accepted. It returns 0 and no error if there is no room.
func (q *Queue) Write(d *Datagram, confirm bool) (uint64, error) {
	l := &q.socket
	if q.Pending() {
		q.Flush()
	}
	if l.post != nil {
		return 0, nil
	}
	l.one[0] = *d
	sent, failed, err := q.cfg.Socket.Send(l.one[:], true)
	l.one[0].Data = nil
	q.stats.Kicks++
	// ENOBUFS is a drop further down, which a socket's write does not return.
	if sent+failed == 0 || failed > 0 && !errors.Is(err, syscall.ENOBUFS) {
		return 0, err
	}
	q.stats.Accepted++
	q.stats.KernelSent += uint64(sent)
	l.report(d, tag{q.stats.Accepted, confirm}, err)
	return q.stats.Accepted, nil
}

// writeRun gives the socket up to equal datagrams that begin ps and have one size, each
// addressed like d, without copying them first. It returns their number. That is 0 where post is
// the way: if something is queued, or others could join them.
func (q *Queue) writeRun(d *Datagram, ps [][]byte, equal int, more bool) int {
	size := len(ps[0])
	if size == 0 || q.Pending() {
		return 0
	}
	fit := socketBytes / size
	n := min(equal, fit)
	if n < min(socketBatch, fit, len(ps)) && len(ps[n]) > 0 && len(ps[n]) < size && n > 1 {
		n++ // the last segment may be shorter
	}
	if n == 1 || n < min(socketBatch, fit) && (more || n < len(ps)) {
		return 0
	}
	n, err := q.cfg.Socket.SendRun(*d, ps[:n])
	if n > 0 {
		q.stats.Kicks++
	}
	if err == nil {
		q.stats.Accepted += uint64(n)
		q.stats.Transmitted += uint64(n)
		q.stats.KernelSent += uint64(n)
		return n
	}
	for range n {
		q.stats.Accepted++
		q.socket.report(d, tag{seq: q.stats.Accepted}, err)
	}
	return n
}

// add queues a copy of d.
func (l *socketLane) add(d *Datagram, t tag) {
	if l.post == nil {
		l.post = posts.Get()
	}
	start := len(l.data)
	l.data = append(l.data, d.Data...)
	l.ds, l.tags = append(l.ds, *d), append(l.tags, t)
	l.ds[len(l.ds)-1].Data = l.data[start:]
}

// posted counts the datagrams that wait.
func (l *socketLane) posted() int {
	if l.post == nil {
		return 0
	}
	return len(l.ds) - l.next
}

func (l *socketLane) fits(size int) bool {
	return l.post == nil || len(l.ds) < socketBatch && len(l.data)+size <= socketBytes
}

func (l *socketLane) push() {
	if !l.due {
		return
	}
	l.q.stats.Kicks++
	for l.posted() > 0 {
		sent, failed, err := l.q.cfg.Socket.Send(l.ds[l.next:], false)
		if sent+failed == 0 {
			return
		}
		l.q.stats.KernelSent += uint64(sent)
		l.settle(sent, nil)
		l.settle(failed, err)
	}
	l.post.free()
	l.post, l.due = nil, false
}

func (p *post) free() {
	*p = post{ds: p.ds[:0], tags: p.tags[:0], data: p.data[:0]}
	posts.Put(p)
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
	old := l.post
	if old == nil {
		return
	}
	l.post = nil
	for i := old.next; i < len(old.ds); i++ {
		if d := &old.ds[i]; doomed(d) {
			l.report(d, old.tags[i], cause)
		} else {
			l.add(d, old.tags[i])
		}
	}
	old.free()
	l.due = l.due && l.post != nil
}
