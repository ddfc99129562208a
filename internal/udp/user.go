package udp

import (
	"net/netip"

	"github.com/xdpfab/xdpfab/internal/epoll"
)

// User is what a Socket tells and asks. No lock of the Socket's is held in these calls.
type User interface {
	// Zone gives a link-local address the zone of an interface index.
	Zone(addr netip.Addr, index int) netip.Addr
	// Veth reports whether the interface with this index is one.
	Veth(index int) bool
	// ICMP takes what the network said about a datagram.
	ICMP(ICMPError)
	// Interrupted reports whether such an error is to end the next read or write, and
	// TakeICMP returns it, once.
	Interrupted() bool
	TakeICMP() error
	// Traffic counts datagrams that were sent or received, several dozen at a time.
	Traffic(datagrams int)
}

// tally spares the User a look at the clock for each datagram.
type tally int

func (t *tally) add(s *Socket, datagrams int) {
	const step = 64
	*t += tally(datagrams)
	if *t >= step {
		epoll.WakeMonitor()
		s.user.Traffic(int(*t))
		*t = 0
	}
}
