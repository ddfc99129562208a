//go:build linux

package carrier

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/deadline"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/notify"
	"github.com/xdpfab/xdpfab/internal/udp"
)

const defaultMaxDelay = time.Millisecond

// sender gives each datagram a lane and an outcome.
type sender struct {
	q        *batch.Queue
	b        *binding
	cq       *cq.Queue
	icmp     *icmpErrors
	writeBy  deadline.Deadline
	settings atomic.Pointer[udp.Settings] // written under the queue's lock

	// The queue's lock guards the rest.
	table       *connect.Table // nil once closed
	peer        netip.AddrPort
	path        *connect.Path // as last looked up
	direct      shortcut      // along path
	rings       map[int]txRing
	gate        sendGate // nil while no firewall has to be obeyed
	runsAllowed bool     // runs of equal datagrams may go to the socket, as GSO sends
	runs        runs
	segments    [][]byte // SendSegments' scratch
	outages     outages
	refusal     error       // why sends fail for good
	lastFailure error       // as it was reported
	onFailure   func(error) // may be nil
}

// shortcut has the longest payloads that may take a path's ring with no further check,
// for as long as the path is current.
type shortcut struct {
	send  int // to the connected peer
	reply int // without one, to any peer that the path serves and the gate admits
}

var noShortcut = shortcut{-1, -1}

// txRing is what the sender knows of a ring beside the queue's part.
type txRing struct {
	link  *host.Link
	lease *fastpath.Lease
}

func (s *sender) init(b *binding, icmp *icmpErrors) {
	s.b, s.icmp, s.cq, s.direct, s.rings = b, icmp, cq.New(b.opts.Completions), noShortcut, map[int]txRing{}
	s.outages.epoch = notify.NewWatch(&b.host.Epoch)
	s.q = batch.New(batch.Config{Socket: b.socket, Report: s.report, MaxDelay: cmp.Or(b.opts.MaxDelay, defaultMaxDelay)})
}

func (s *sender) open() error {
	_, s.peer = s.b.Addrs() // of an adopted socket
	s.settings.Store(new(s.b.socket.ReadSettings()))
	err := s.b.host.Do(func() (err error) {
		s.table, err = connect.Open(s.describe())
		return err
	})
	if err == nil && s.b.opts.Peer.IsValid() {
		err = s.connect(context.Background(), s.b.opts.Peer)
	}
	return err
}

func (s *sender) Completions() *cq.Queue { return s.cq }

// refuse fails all later sends. The queue's lock is held.
func (s *sender) refuse(why error) { s.refusal, s.direct = why, noShortcut }

func (s *sender) closed() bool { return errors.Is(s.refusal, net.ErrClosed) }

// end fails what is queued, all later sends, and the waits for completions.
func (s *sender) end(why error) {
	s.q.Lock()
	defer s.q.Unlock()
	if !s.closed() {
		s.refuse(why)
		s.q.Abort(why)
		s.cq.End(why)
	}
}

func (s *sender) close() {
	s.q.Lock()
	defer s.q.Unlock()
	s.refuse(net.ErrClosed)
	s.q.Abort(cq.ErrAborted)
	s.writeBy.Stop()
	if s.table != nil {
		s.table.Close()
		s.table = nil
	}
}

// addRing makes datagrams that are routed through link take the lease's ring.
func (s *sender) addRing(link *host.Link, lease *fastpath.Lease) {
	s.q.Lock()
	defer s.q.Unlock()
	s.q.Flush() // so that the ring does not overtake what More has queued
	s.q.AddRing(ringOf(lease))
	s.table.AddFastPath(link.Index, lease.MaxFrame)
	s.rings[link.Index], s.direct = txRing{link, lease}, noShortcut
}

func ringOf(lease *fastpath.Lease) batch.Ring {
	ring := lease.TX
	ring.BackPressure = lease.Veth()
	return ring
}

// removeRing gives later datagrams to the socket. It waits until those on the ring
// have left, unless the link is gone: then they fail with cause.
func (s *sender) removeRing(link *host.Link, cause error) {
	s.q.Lock()
	defer s.q.Unlock()
	if s.direct = noShortcut; s.table != nil {
		s.table.AddFastPath(link.Index, 0)
	}
	for wait := (waiter{}); !link.Life.Ended.Load() && !s.q.RingDrained(link.Index); {
		wait.pause(s.q)
	}
	s.q.RemoveRing(link.Index, cause)
	delete(s.rings, link.Index)
}

// lookUp is the only way to the table, so that s.path stays true.
func (s *sender) lookUp(peer netip.AddrPort, local netip.Addr) *connect.Path {
	path := s.table.Lookup(peer, local)
	// An outage that has ended must not claim the datagram that is about to be queued.
	s.noteOutages()
	s.outages.watch(s.b.host, path.Interface)
	s.path, s.direct = path, noShortcut
	switch {
	case s.refusal != nil || s.runs.onSocket:
	case !s.peer.IsValid():
		s.direct.reply = onRing(path)
	case peer == s.peer && !local.IsValid() && (s.gate == nil || path.Direct > 0 && s.gate.admitted(path)):
		s.direct.send = onRing(path)
	}
	return path
}

// route returns a copy of the path to a peer, which may be zero for the connected one.
func (s *sender) route(to netip.AddrPort) connect.Path {
	s.q.Lock()
	defer s.q.Unlock()
	if s.table == nil {
		return connect.Path{Err: net.ErrClosed}
	}
	to, err := s.destination(to)
	if err != nil {
		return connect.Path{Err: err}
	}
	return *s.lookUp(to, netip.Addr{})
}

func (s *sender) ringOpen(link *host.Link) bool {
	s.q.Lock()
	defer s.q.Unlock()
	return s.q.RingOpen(link.Index)
}
