//go:build linux

package carrier

import (
	"github.com/xdpfab/xdpfab/internal/napi"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// learner is a socket that has learnt the NAPI ID of a veth queue, and hears nothing more.
type learner struct {
	socket *udp.Socket
	fd     int
}

// learn stands a new socket in front of the companion for one datagram of the queue,
// or returns nil. The receiver gets that datagram too, a little out of its turn.
func (p *driverPoll) learn() *learner {
	r, l := p.in, &learner{}
	if r.socketShared.Load() {
		return nil // what the kernel gets is for a successor
	}
	err := r.b.host.Do(func() (err error) {
		l.socket, err = r.b.socket.OpenInFront(p.link)
		return err
	})
	if err != nil {
		return nil
	}
	_ = l.socket.Control(func(fd int) error { l.fd = fd; return nil })
	lease, queue := p.rx.Lease()
	if r.sieve.Load() != nil {
		err = l.socket.Trace()
	}
	if err == nil && napi.Enable(l.fd, p.eager) == nil && lease.PassOne(queue) == nil {
		for end := now() + passWait; !napi.Poll(l.fd) && now() < end; {
		}
	}
	local, _ := r.b.Addrs()
	deaf := l.socket.Deafen() == nil
	if rest := r.copyUnread(&source{kernel: true, feed: socketFeed{l.socket.NewReader(1, local.Addr(), r.b.zone), r}}); rest != nil {
		r.replace(nil, rest)
		r.wake()
	}
	if !deaf || napi.ID(l.fd) == 0 {
		l.socket.Close()
		return nil
	}
	return l
}
