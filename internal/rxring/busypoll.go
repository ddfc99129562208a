//go:build linux

package rxring

import (
	"net/netip"
	"time"

	"github.com/xdpfab/xdpfab/internal/layer"
	"github.com/xdpfab/xdpfab/internal/napi"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/valve"
)

const (
	// A stream begins with streamTime to spend on polls, and each datagram earns timeEarned
	// more. Lone requests neither begin a stream nor keep it going: polling would only
	// lengthen their round trips.
	streamTime, timeEarned = 64 * time.Microsecond, 4 * time.Microsecond
	// singlePoll is about the time of one that finds nothing.
	singlePoll = 250 * time.Nanosecond
	// afterRun is how long nothing polls after a kernel's GSO send. Those overrun a veth
	// whose poll loop is on another core.
	afterRun = 2 * time.Millisecond
	// The pause between tries to find a socket that knows the queue doubles.
	firstPause, longestPause = 10 * time.Millisecond, time.Second
)

// driverPoll has a ring's reader run the driver's poll loop during a stream. With BusyPoll
// a backlog begins one. Otherwise, and only on veth, its sender has to invite that: see
// packet.InvitingStep.
//
// Polling takes a socket that has the queue's NAPI ID. On a NIC the AF_XDP socket has it.
// On veth a UDP socket has to learn it from a datagram.
//
// The Feed's user guards it.
type driverPoll struct {
	feed  *Feed
	veth  bool
	asked bool // by BusyPoll
	eager bool // the operator has deferred interrupts, so every datagram begins a stream

	left    time.Duration // of polling, before the stream is over
	sender  sender
	notTill time.Duration // no stream begins before

	fd    int    // polls the queue, or is -1
	front *front // fd's, if learn has opened it
	pause time.Duration
}

// newDriverPoll returns nil where nothing would poll. A socket that cannot be set up
// polls nothing, and the interrupts go on doing the work.
func newDriverPoll(f *Feed) *driverPoll {
	lease, _ := f.rx.Lease()
	p := &driverPoll{feed: f, veth: lease.Veth(), asked: f.Options.BusyPoll, fd: -1}
	switch {
	case p.asked:
		p.eager = napi.Deferred(lease.Device())
		_ = napi.Enable(f.rx.FD, p.eager)
	case !p.veth || f.Options.Spin < 0:
		return nil
	}
	return p
}

func (p *driverPoll) streaming() bool { return p.left > 0 }

// read is feed.read with polling.
func (p *driverPoll) read(ms []layer.Message) int {
	n := p.feed.read(ms)
	if n == 0 && p.left > 0 {
		p.poll()
		n = p.feed.read(ms)
	}
	if n == 0 {
		return 0
	}
	welcome := n > 1 || p.eager
	if !p.asked {
		d := p.feed.ring.At(p.feed.next - 1)
		welcome = p.sender.invites(packet.ID(p.feed.mem[d.Addr:][:d.Len]), n)
	}
	switch {
	case p.left > 0 && (p.asked || welcome):
		p.left = min(streamTime, p.left+time.Duration(n)*timeEarned)
	case welcome:
		p.begin(ms[n-1].Local)
	default:
		p.left = 0
	}
	return n
}

// sawRun notes datagrams that look like the pieces of a kernel's GSO send.
func (p *driverPoll) sawRun() {
	if p.veth {
		p.end()
		p.notTill = max(p.notTill, now()+afterRun)
	}
}

func (p *driverPoll) end() { p.left, p.sender.fast = 0, false }

func (p *driverPoll) poll() {
	switch {
	case p.veth && p.feed.rx.Valve.State()&valve.Closed != 0:
		p.left -= singlePoll // the reader has enough to do, as the socket gets the stream
	case p.front == nil:
		p.left -= singlePoll
		if napi.Poll(p.fd) && p.fd == p.feed.FD {
			p.feed.Core.SocketReadable() // it polls only while it is empty
		}
	default:
		p.left -= napi.HoldTime
		start := now()
		if napi.Hold(p.fd); now()-start < napi.HoldTime/2 {
			p.close() // veth's queues get new NAPI IDs with each attach and each outage
		}
	}
	if p.left <= 0 {
		p.end()
	}
}

// begin begins a stream to a local address, if it can.
func (p *driverPoll) begin(local netip.Addr) {
	if now() < p.notTill {
		p.end()
		return
	}
	if p.fd < 0 {
		p.fd = p.search(local)
	}
	if p.fd < 0 {
		p.pause = min(max(2*p.pause, firstPause), longestPause)
		p.notTill = now() + p.pause
		return
	}
	p.left, p.pause = streamTime, 0
}

// search returns a socket that polls the queue, or -1.
func (p *driverPoll) search(local netip.Addr) int {
	if p.veth {
		return p.learn(local)
	}
	if napi.ID(p.feed.rx.FD) == 0 {
		return -1
	}
	return p.feed.rx.FD
}

// close gives up a socket of its own.
func (p *driverPoll) close() {
	if p.front != nil {
		p.front.close()
		p.front, p.fd = nil, -1
		p.end()
		p.notTill = now() + firstPause
	}
}

// Poller returns the NAPI ID that the feed polls, or 0, and whether it is amid a stream.
// Nobody may be reading.
func (f *Feed) Poller() (id int, streaming bool) {
	if f.driver == nil {
		return 0, false
	}
	return napi.ID(f.driver.fd), f.driver.streaming()
}
