package endpoint

import (
	"net/netip"
	"time"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// MaxLoan bounds what a Feed reads at a time, so that sources take turns.
const MaxLoan = 64

// Feed is the receiving half of a lane. It has one user at a time.
type Feed interface {
	// Read returns what has arrived, which may be more than the limit that the caller
	// wants now. If into is not nil, the caller wants only Data and Peer of one
	// datagram, and is going to copy Data there, so the feed may put it there.
	Read(limit int, into []byte) []layer.Message
	// Done takes back what Read returned, and reports whether more is known to wait.
	Done() (more bool)
}

// Waiter parks a receiver until a lane may have something.
type Waiter interface {
	// Wait calls look now, and after each event and each Wake, until that returns true.
	// It has one caller at a time, and fails once the Waiter is closed.
	Wait(look func() bool) error
	Wake()
}

// Sleeper is the Waiter of an endpoint that has much traffic.
type Sleeper interface {
	Waiter
	// Spinning says that a receiver is about to wait without Wait, and Relax that many
	// receives have passed. Both let it save the kernel the work of waking anybody.
	Spinning()
	Relax()
}

// Socket is the lane that holds the endpoint's addresses.
type Socket interface {
	batch.Socket
	Waiter
	// Alert is layer.Layer's.
	Alert(fn func()) bool
	// Addrs returns the bound address and, if connected, the peer.
	Addrs() (local, peer netip.AddrPort)
	// Carries reports whether the socket takes the address's family.
	Carries(netip.Addr) bool
	// Connect fixes the peer. scope is the interface of a link-local one.
	Connect(peer netip.AddrPort, scope int) error
	// ReadErrors reports the ICMP errors that no call has met yet. With watch, it also
	// has later ones reported as they come.
	ReadErrors(watch bool)
	// Full reports whether the last send found the send buffer full. AwaitRoom then waits,
	// for some time at most, and reports whether there is room.
	Full() bool
	AwaitRoom(most time.Duration) bool
	// Dropped counts what the system discarded for the socket.
	Dropped() uint64
}

// Router knows the way to each peer. Its methods run under the queue's lock.
type Router interface {
	// Lookup is connect.Table's.
	Lookup(peer netip.AddrPort, local netip.Addr) *connect.Path
	// Outages calls fn for each interface of an earlier Lookup that has been down since
	// the last call, even if it is up again.
	Outages(fn func(link int))
	// Down reports whether an interface is without a carrier at this moment.
	Down(link int) bool
}

// Owner has opened an endpoint's lanes, and closes them.
type Owner interface {
	// Stop precedes the end of sending and receiving.
	Stop()
	// Free closes the lanes, which nobody uses any more but for loans. Each channel is
	// closed once an interface is as it was before.
	Free() []<-chan struct{}
}
