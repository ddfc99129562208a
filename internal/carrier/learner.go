//go:build linux

package carrier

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
// datagram either way, a little out of its turn.
func (p *driverPoll) learn(local netip.Addr) int {
	r, companion := p.in, p.in.companion.fd
	if r.socketShared.Load() {
		return -1 // what the kernel gets is for a successor
	}
	learning.Lock()
	defer learning.Unlock()
	front, fd := p.openFront(local)
	unmarked := napi.ID(companion) == 0
	if front == nil && !unmarked {
		return -1
	}
	byCompanion := func() bool { return unmarked && napi.ID(companion) != 0 }
	if lease, queue := p.rx.Lease(); lease.PassOne(queue) == nil {
		for end := now() + passWait; now() < end; {
			if napi.Poll(fd) || byCompanion() {
				break
			}
		}
	}
	if front != nil {
		deaf := front.Deafen() == nil
		if rest := r.copyUnread(&source{kernel: true, feed: socketFeed{front.NewReader(1, local, r.b.zone), r}}); rest != nil {
			r.replace(nil, rest)
			r.wake()
		}
		if deaf && napi.ID(fd) != 0 {
			p.own = front
			return fd
		}
		front.Close()
	}
	if !byCompanion() || napi.Enable(companion, p.eager) != nil {
		return -1
	}
	r.socketBusy.Store(true)
	return companion
}

// openFront returns nil and -1 if it fails.
func (p *driverPoll) openFront(local netip.Addr) (front *udp.Socket, fd int) {
	b := p.in.b
	if local.IsMulticast() {
		return nil, -1 // both sockets would get a copy
	}
	err := b.host.Do(func() (err error) {
		front, err = b.socket.OpenInFront(local.WithZone(""), p.link.Index)
		return err
	})
	if err != nil {
		return nil, -1
	}
	err = front.Control(func(own int) error { fd = own; return napi.Enable(fd, p.eager) })
	if err == nil && p.in.sieve.Load() != nil {
		err = front.Trace()
	}
	if err != nil {
		front.Close()
		return nil, -1
	}
	return front, fd
}
