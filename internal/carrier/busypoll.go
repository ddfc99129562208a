//go:build linux

package carrier

import (
	"net/netip"
	"time"

	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/napi"
	"github.com/xdpfab/xdpfab/internal/udp"
)

const (
	// A backlog begins a stream with streamPolls to spend, and each datagram earns
	// pollsEarned more. Lone requests neither begin a stream nor keep it going: polling
	// would only lengthen their round trips.
	streamPolls, pollsEarned = 256, 4
	// The pause between tries to find a socket that knows the queue doubles.
	firstPause, longestPause = 10 * time.Millisecond, 10 * time.Second
)

// passWait bounds the wait for a datagram that was left to the kernel. Tests raise it.
var passWait = time.Millisecond

// driverPoll is BusyPoll for one RX ring: during a stream, the ring's reader runs the
// driver's poll loop. That takes a socket that has the queue's NAPI ID.
//
// On a NIC the AF_XDP socket has it. On veth a UDP socket has to learn it from a
// datagram, which the program leaves to the kernel. The companion does for an endpoint
// with one queue or one peer. Otherwise each busy queue gets a socket of its own.
//
// The source's user guards it.
type driverPoll struct {
	in    *receiver
	feed  *ringFeed
	rx    *fastpath.Receiver
	link  *host.Link
	veth  bool
	eager bool // the operator has deferred interrupts, so every datagram begins a stream

	fd                int         // polls the queue, or is -1
	own               *udp.Socket // fd's, if learn has opened it
	left              int         // polls before the stream is over
	nextSearch, pause time.Duration

	outages uint64 // of the link, when fd was found

	byCompanion bool
	passing     bool   // the queue's first datagram goes to the companion, and may be unread
	before      uint64 // what the companion had lent by then
}

// newDriverPoll precedes the steering of rx's traffic. A socket that cannot be set up
// polls nothing, and the interrupts go on doing the work.
func (r *receiver) newDriverPoll(link *host.Link, rx *fastpath.Receiver, feed *ringFeed) *driverPoll {
	lease, queue := rx.Lease()
	p := &driverPoll{in: r, feed: feed, rx: rx, link: link, veth: lease.Veth(), eager: napi.Deferred(lease.Device()), fd: -1}
	p.outages = link.Life.Outages.Load()
	_ = napi.Enable(rx.FD, p.eager)
	// A connected socket has the ID of its last datagram, and any other that of its first.
	_, peer := r.b.Addrs()
	p.byCompanion = p.veth && (peer.IsValid() || len(lease.RX()) == 1 && napi.ID(r.companion.fd) == 0)
	if p.byCompanion && napi.Enable(r.companion.fd, p.eager) == nil {
		p.before = r.companion.received()
		p.passing = lease.PassOne(queue) == nil
	}
	return p
}

func (p *driverPoll) streaming() bool { return p.left > 0 }

// read is feed.read with polling.
func (p *driverPoll) read(ms []Message) int {
	if p.passing && p.yields() {
		return 0
	}
	n := p.feed.read(ms)
	if n == 0 && p.left > 0 && p.knowsQueue() {
		if p.left--; napi.Poll(p.fd) && p.fd == p.in.companion.fd {
			p.in.socketBusy.Store(true) // it polls only while it is empty
		}
		n = p.feed.read(ms)
	}
	if p.left > 0 {
		p.left = min(streamPolls, p.left+n*pollsEarned)
	} else if n > 1 || n == 1 && p.eager {
		p.begin(ms[0].Local)
	}
	return n
}

// begin begins a stream to a local address.
func (p *driverPoll) begin(local netip.Addr) {
	if p.fd < 0 && now() >= p.nextSearch {
		p.fd = p.search(local)
		p.pause = min(max(2*p.pause, firstPause), longestPause)
		p.nextSearch = now() + p.pause
	}
	if p.fd >= 0 {
		p.left = streamPolls
	}
}

// knowsQueue is false once after each outage, and has the queue learnt again: veth's
// queues get new NAPI IDs when it comes up.
func (p *driverPoll) knowsQueue() bool {
	outages := p.link.Life.Outages.Load()
	if outages == p.outages || !p.veth {
		return true
	}
	p.outages, p.left = outages, 0
	if _, peer := p.in.b.Addrs(); p.byCompanion && peer.IsValid() {
		lease, queue := p.rx.Lease()
		_ = lease.PassOne(queue) // or the interrupts go on doing the work
	} else {
		p.close()
		p.own, p.fd, p.byCompanion, p.nextSearch, p.pause = nil, -1, false, 0, 0
	}
	return false
}

// yields reports that the ring has to wait for the companion, which has the datagram
// that came before the ring's first.
func (p *driverPoll) yields() bool {
	companion := &p.in.companion
	if p.feed.ring.Produced() == p.feed.next {
		return true
	}
	p.passing = false
	for end := now() + passWait; companion.received() == p.before && !p.in.socketShared.Load() && now() < end; {
		if napi.Poll(companion.fd) {
			p.in.socketBusy.Store(true)
			p.in.wake()
			return true
		}
	}
	return false
}

// search returns a socket that polls the queue, or -1.
func (p *driverPoll) search(local netip.Addr) int {
	switch {
	case napi.ID(p.rx.FD) != 0:
		return p.rx.FD
	case !p.veth:
		return -1
	case p.byCompanion && napi.ID(p.in.companion.fd) != 0:
		return p.in.companion.fd
	}
	return p.learn(local)
}

func (p *driverPoll) close() {
	if p.own != nil {
		p.own.Close()
	}
}
