//go:build linux

package rxring

import (
	"net/netip"
	"time"

	"github.com/xdpfab/xdpfab/internal/layer"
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

// PassWait bounds the wait for a datagram that was left to the kernel. Tests raise it.
var PassWait = time.Millisecond

// driverPoll is BusyPoll for one RX ring: during a stream, the ring's reader runs the
// driver's poll loop. That takes a socket that has the queue's NAPI ID.
//
// On a NIC the AF_XDP socket has it. On veth a UDP socket has to learn it from a
// datagram, which the program leaves to the kernel. The companion does for an endpoint
// with one queue or one peer. Otherwise each busy queue gets a socket of its own.
//
// The Feed's user guards it.
type driverPoll struct {
	feed  *Feed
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
func newDriverPoll(f *Feed) *driverPoll {
	rx, link := f.rx, f.Link
	lease, queue := rx.Lease()
	p := &driverPoll{feed: f, veth: lease.Veth(), eager: napi.Deferred(lease.Device()), fd: -1}
	p.outages = link.Life.Outages.Load()
	_ = napi.Enable(rx.FD, p.eager)
	// A connected socket has the ID of its last datagram, and any other that of its first.
	_, peer := f.Socket.Addrs()
	p.byCompanion = p.veth && (peer.IsValid() || len(lease.RX()) == 1 && napi.ID(f.FD) == 0)
	if p.byCompanion && napi.Enable(f.FD, p.eager) == nil {
		p.before = p.socketReceived()
		p.passing = lease.PassOne(queue) == nil
	}
	return p
}

func (p *driverPoll) streaming() bool { return p.left > 0 }

// read is feed.read with polling.
func (p *driverPoll) read(ms []layer.Message) int {
	if p.passing && p.yields() {
		return 0
	}
	n := p.feed.read(ms)
	if n == 0 && p.left > 0 && p.knowsQueue() {
		p.left--
		if napi.Poll(p.fd) && p.fd == p.feed.FD {
			p.feed.Core.SocketReadable() // it polls only while it is empty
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
	outages := p.feed.Link.Life.Outages.Load()
	if outages == p.outages || !p.veth {
		return true
	}
	p.outages, p.left = outages, 0
	if _, peer := p.feed.Socket.Addrs(); p.byCompanion && peer.IsValid() {
		lease, queue := p.feed.rx.Lease()
		_ = lease.PassOne(queue) // or the interrupts go on doing the work
	} else {
		p.close()
		*p = driverPoll{feed: p.feed, veth: true, eager: p.eager, fd: -1, outages: outages}
	}
	return false
}

// yields reports that the ring has to wait for the companion, which has the datagram
// that came before the ring's first.
func (p *driverPoll) yields() bool {
	if p.feed.ring.Produced() == p.feed.next {
		return true
	}
	p.passing = false
	for end := now() + PassWait; p.socketReceived() == p.before && !p.feed.Socket.Stopped.Load() && now() < end; {
		if napi.Poll(p.feed.FD) {
			p.feed.Core.SocketReadable()
			return true
		}
	}
	return false
}

// search returns a socket that polls the queue, or -1.
func (p *driverPoll) search(local netip.Addr) int {
	switch {
	case napi.ID(p.feed.rx.FD) != 0:
		return p.feed.rx.FD
	case !p.veth:
		return -1
	case p.byCompanion && napi.ID(p.feed.FD) != 0:
		return p.feed.FD
	}
	return p.learn(local)
}

func (p *driverPoll) close() {
	if p.own != nil {
		p.own.Close()
	}
}

func (p *driverPoll) socketReceived() uint64 {
	_, n := p.feed.Core.Received()
	return n
}

// Poller returns the NAPI ID that the feed polls, or 0, and whether it is amid a stream.
// Nobody may be reading.
func (f *Feed) Poller() (id int, streaming bool) {
	if f.driver == nil {
		return 0, false
	}
	return napi.ID(f.driver.fd), f.driver.streaming()
}
