package endpoint

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/deadline"
	"github.com/xdpfab/xdpfab/internal/layer"
)

const defaultMaxDelay = time.Millisecond

// sender holds each send to the endpoint's rules, and passes on its outcome.
type sender struct {
	q        *batch.Queue
	opts     *layer.Options
	socket   Socket
	cq       *cq.Queue
	icmp     *icmpErrors
	ahead    *atomic.Pointer[Source] // with Coalesce the receiver's ready, else nil
	writeBy  deadline.Deadline
	watching atomic.Bool // somebody reads completions, so ICMP errors must not wait for a call

	// The queue's lock guards the rest.
	router      Router
	routed      bool // Write asks the router too
	peer        netip.AddrPort
	lastPeer    netip.AddrPort
	path        *connect.Path // as last looked up
	shortcut    shortcut
	pace        pace
	contexts    cq.Contexts
	segments    [][]byte    // SendSegments' scratch
	refusal     error       // why sends fail for good
	lastFailure error       // as it was reported
	onFailure   func(error) // may be nil
	withdraw    func(int)   // bound once, so that a lookup allocates nothing
}

// shortcut says which payloads need no check but that sender.path is current: those
// shorter than its fields.
type shortcut struct {
	send  int // to the connected peer
	reply int // without one, to any peer that the path serves
}

func (s *sender) init(o *layer.Options, socket Socket, router Router, icmp *icmpErrors) {
	s.opts, s.socket = o, socket
	s.router, s.icmp = router, icmp
	s.cq = cq.New(o.Completions)
	s.q = batch.New(batch.Config{Socket: socket, Report: s.report, Held: s.cq.Stir, MaxDelay: cmp.Or(o.MaxDelay, defaultMaxDelay)})
	s.withdraw = func(link int) { s.q.Withdraw(link, errLinkDown) }
	_, s.peer = socket.Addrs() // of an adopted socket
}

func (s *sender) Addrs() (local, peer netip.AddrPort) { return s.socket.Addrs() }

func (s *sender) Completions() *cq.Queue {
	if !s.watching.Load() {
		s.socket.ReadErrors(true)
		s.watching.Store(true)
	}
	return s.cq
}

// refuse fails all later sends. The queue's lock is held.
func (s *sender) refuse(why error) { s.refusal, s.shortcut = why, shortcut{} }

func (s *sender) closed() bool { return errors.Is(s.refusal, net.ErrClosed) }

func (s *sender) close() {
	s.q.Lock()
	defer s.q.Unlock()
	s.refuse(net.ErrClosed)
	s.q.Abort(cq.ErrAborted)
	s.writeBy.Stop()
	s.router = closedRouter{}
}

// closedRouter keeps a released endpoint from its Owner's router.
type closedRouter struct{}

func (closedRouter) Lookup(netip.AddrPort, netip.Addr) *connect.Path {
	return &connect.Path{Err: net.ErrClosed}
}
func (closedRouter) Outages(func(int)) {}
func (closedRouter) Down(int) bool     { return false }

// lookUp is the only way to the router, so that s.path stays true.
func (s *sender) lookUp(peer netip.AddrPort, local netip.Addr) *connect.Path {
	s.path, s.shortcut = s.router.Lookup(peer, local), shortcut{}
	// An outage that has ended must not claim the datagram that is about to be queued.
	s.router.Outages(s.withdraw)
	switch {
	case s.refusal != nil || !s.routed:
	case !s.peer.IsValid():
		s.shortcut.reply = s.path.MaxPayload + 1
	case peer == s.peer && !local.IsValid():
		s.shortcut.send = s.path.MaxPayload + 1
	}
	return s.path
}

// Route returns a copy of the path to a peer, which may be zero for the connected one.
func (s *sender) Route(to netip.AddrPort) connect.Path {
	s.q.Lock()
	defer s.q.Unlock()
	to, err := s.destination(to)
	if err != nil {
		return connect.Path{Err: err}
	}
	return *s.lookUp(to, netip.Addr{})
}

// Sent returns the queue's counters.
func (s *sender) Sent() batch.Stats {
	s.q.Lock()
	defer s.q.Unlock()
	return s.q.Stats()
}

// LastPeer returns where a recent datagram went, or the zero value.
func (s *sender) LastPeer() netip.AddrPort {
	s.q.Lock()
	defer s.q.Unlock()
	return s.lastPeer
}

// Rearrange lets the Owner change the queue's lanes, and its Router, between two sends.
// It does nothing once the endpoint is released.
func (s *sender) Rearrange(change func(q *batch.Queue)) {
	s.q.Lock()
	defer s.q.Unlock()
	if _, released := s.router.(closedRouter); !released {
		s.router.Outages(s.withdraw)
		change(s.q)
		s.shortcut = shortcut{}
	}
}

// RouteWrites makes Write ask the router, as Send does. A ring needs that.
func (s *sender) RouteWrites(routed bool) {
	s.Rearrange(func(*batch.Queue) { s.routed = routed })
}

// AwaitRing returns once the ring of an interface, or of its member, is empty, or giveUp says so.
func (s *sender) AwaitRing(link, member int, giveUp func() bool) {
	s.q.Lock()
	defer s.q.Unlock()
	wait := backOff{s: s}
	defer wait.end()
	for !giveUp() && !s.q.RingDrained(link, member) {
		wait.pause()
	}
}
