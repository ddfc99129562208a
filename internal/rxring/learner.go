//go:build linux

package rxring

import (
	"net/netip"
	"sync"

	"github.com/xdpfab/xdpfab/internal/napi"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// learning keeps the endpoints of one port from taking each other's datagram.
var learning sync.Mutex

// learn leaves one datagram of a veth queue to the kernel, and returns the socket that
// has learnt the queue's NAPI ID from it, or -1. That is a new socket, which stands in
// front of the companion for the queue's local address meanwhile. Where the kernel
// prefers the companion all the same, it serves one queue. The receiver gets the
// datagram either way, and those that follow it.
func (p *driverPoll) learn(local netip.Addr) int {
	f, companion := p.feed, p.feed.FD
	if f.Socket.Stopped.Load() {
		return -1 // what the kernel gets is for a successor
	}
	if !f.Core.Settled() {
		return -1 // the new socket's datagrams would overtake the companion's
	}
	learning.Lock()
	defer learning.Unlock()
	front, fd := p.openFront(local)
	unmarked := napi.ID(companion) == 0
	if front == nil && !unmarked {
		return -1
	}
	byCompanion := func() bool { return unmarked && napi.ID(companion) != 0 }
	if lease, queue := p.feed.rx.Lease(); lease.PassOne(queue) == nil {
		for end := now() + PassWait; now() < end; {
			if napi.Poll(fd) || byCompanion() {
				break
			}
		}
	}
	if front != nil {
		deaf := front.Deafen() == nil
		reader := front.NewReader(local)
		reader.Sieve.Store(f.Socket.Sieve.Load())
		f.Core.Salvage(reader)
		if deaf && napi.ID(fd) != 0 {
			p.own = front
			return fd
		}
		front.Close()
	}
	if !byCompanion() || napi.Enable(companion, p.eager) != nil {
		return -1
	}
	f.Core.SocketReadable()
	return companion
}

// openFront returns nil and -1 if it fails.
func (p *driverPoll) openFront(local netip.Addr) (front *udp.Socket, fd int) {
	if local.IsMulticast() {
		return nil, -1 // both sockets would get a copy
	}
	err := p.feed.Host.Do(func() (err error) {
		front, err = p.feed.Socket.OpenInFront(local.WithZone(""), p.feed.Link.Index)
		return err
	})
	if err != nil {
		return nil, -1
	}
	err = front.Control(func(own int) error { fd = own; return napi.Enable(fd, p.eager) })
	if err == nil && p.feed.Socket.Sieve.Load() != nil {
		err = front.Trace(true)
	}
	if err != nil {
		front.Close()
		return nil, -1
	}
	return front, fd
}
