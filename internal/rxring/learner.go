//go:build linux

package rxring

import (
	"net/netip"
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/internal/napi"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// PassWait bounds the wait for a datagram that was left to the kernel. Tests raise it.
var PassWait = time.Millisecond

// learning keeps the endpoints of one port from taking each other's datagram.
var learning sync.Mutex

// learn leaves one datagram of a veth queue to the kernel, and returns the socket that
// has learnt the queue's NAPI ID from it, or -1. That is a new socket, which stands in
// front of the companion meanwhile. Where the kernel prefers the companion all the same,
// BusyPoll has that serve one queue. The receiver gets every datagram, in its turn.
func (p *driverPoll) learn(local netip.Addr) int {
	f := p.feed
	// A stopped socket's datagrams are for a successor, and an unsettled one may have many.
	if f.Socket.Stopped.Load() || !f.Core.Settled() || !learning.TryLock() {
		return -1
	}
	defer learning.Unlock()
	companionMay := p.asked && napi.ID(f.FD) == 0
	byCompanion := func() bool { return companionMay && napi.ID(f.FD) != 0 }
	front := openFront(f, local)
	if front == nil && !companionMay {
		return -1
	}
	if lease, queue := f.rx.Lease(); lease.PassOne(queue) == nil {
		for end := now() + PassWait; !front.heard() && !byCompanion() && now() < end; {
			continue
		}
	}
	if front.stepAside() {
		p.front = front
		return front.fd
	}
	if !byCompanion() || napi.Enable(f.FD, p.eager) != nil {
		return -1
	}
	f.Core.SocketReadable()
	return f.FD
}

// front is a socket that has stood in front of the companion, for one local address.
// The nil one has heard nothing.
type front struct {
	*udp.Socket
	feed  *Feed
	local netip.Addr
	fd    int
}

// openFront returns nil if it fails.
func openFront(f *Feed, local netip.Addr) *front {
	if local.IsMulticast() {
		return nil // both sockets would get a copy
	}
	s := &front{feed: f, local: local}
	err := f.Host.Do(func() (err error) {
		s.Socket, err = f.Socket.OpenInFront(local.WithZone(""), f.Link.Index)
		return err
	})
	if err != nil {
		return nil
	}
	err = s.Control(func(fd int) error {
		s.fd = fd
		return napi.Enable(fd, false)
	})
	if err == nil && f.Socket.Sieve.Load() != nil {
		err = s.Trace(true)
	}
	if err != nil {
		s.stepAside()
		return nil
	}
	return s
}

func (s *front) heard() bool { return s != nil && napi.Poll(s.fd) }

// stepAside gives the companion its traffic back. It closes s unless that can poll, and reports which.
func (s *front) stepAside() bool {
	if s == nil {
		return false
	}
	var deaf bool
	s.feed.Core.PauseReceivers(func() { // or one might take newer datagrams from the companion
		s.salvage(s.feed.Socket.Socket, s.feed.Socket.Where().Local.Addr()) // what it got before s was bound
		deaf = s.Deafen() == nil
		s.salvage(s.Socket, s.local)
	})
	if deaf && napi.ID(s.fd) != 0 && napi.Holder(s.fd) == nil {
		return true
	}
	s.Close()
	return false
}

func (s *front) salvage(from *udp.Socket, bound netip.Addr) {
	reader := from.NewReader(bound)
	sieve := s.feed.Socket.Sieve.Load()
	if peer := s.feed.Socket.Where().Peer; peer.IsValid() && from == s.Socket { // which was bound before it was connected
		others := sieve
		sieve = new(func(m *packet.Message, a udp.Arrival) bool {
			return packet.Bare(m.Peer) == packet.Bare(peer) && (others == nil || (*others)(m, a))
		})
	}
	reader.Sieve.Store(sieve)
	s.feed.Core.Salvage(reader)
}

// close keeps a datagram that was on its way to s as that became deaf.
func (s *front) close() {
	s.salvage(s.Socket, s.local)
	s.Close()
}
