// Package layer has what the layers of an endpoint share: the core at the bottom, and
// above it capture and framing.
package layer

import (
	"context"
	"net/netip"
	"os"
	"time"

	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/packet"
)

// Layer is what stands between the public endpoint and the network. Capture and
// framing wrap one and are one. All methods are safe for concurrent use, and
// return bare errors: package dgram adds the *net.OpError.
type Layer interface {
	// Send accepts p for the connected peer, or fails with EDESTADDRREQ.
	Send(p []byte, flags Flags) (seq uint64, err error)
	// SendTo is Send with an address. A connected layer takes its own peer,
	// or the zero Peer, and gives EISCONN for any other.
	SendTo(p []byte, to Dest, flags Flags) (seq uint64, err error)
	// SendBatch is Send for each of ps, all but the last with More. It accepts
	// the first n and returns the seq of the last of those.
	SendBatch(ps [][]byte, flags Flags) (n int, last uint64, err error)
	Flush()
	// PayloadLimit is the most that SendTo takes for a peer. The zero one stands
	// for the connected peer.
	PayloadLimit(to netip.AddrPort) int
	// Receive waits for a datagram and lends between one and limit of them.
	Receive(limit int) (Loan, error)
	// TryReceive is Receive that never waits. It returns nil if nothing is there.
	TryReceive(limit int) (Loan, error)
	// Alert has fn called once, from another goroutine, when TryReceive may find
	// something. fn must not block. Alert reports false where waiting in Receive
	// is the better way; fn may then be called all the same.
	Alert(fn func()) bool
	// Readable reports whether Receive would not wait. If it would, Readable flushes, and
	// the completion queue's watcher is stirred once that may have changed.
	Readable() bool
	// Unwatched follows the leaving of that watcher.
	Unwatched()
	Completions() *cq.Queue
	Commit(seq uint64) error
	Connect(ctx context.Context, peer netip.AddrPort) error
	SetReadDeadline(t time.Time) error
	SetWriteDeadline(t time.Time) error
	CloseWrite() error
	// Close sends what it can within linger, then releases everything.
	// Neither it nor Abort waits for a Loan, whose memory stays valid.
	Close(linger time.Duration) error
	Abort() error
	// Addrs returns the bound address and, if connected, the peer.
	Addrs() (local, peer netip.AddrPort)
	Info() Info
	Stats() Stats
}

// Base is the layer that touches the network, with the methods that no other wraps.
// Package dgram documents them.
type Base interface {
	Layer
	// SetMembership joins or leaves a group. A zero source means any.
	SetMembership(group, source netip.Addr, iface string, member bool) error
	Control(fn func(fd uintptr)) error
	File() (*os.File, error)
	CloseRead() error
	Attach(ctx context.Context, iface string) error
	Attachments() []Info
	// AwaitChange calls differs whenever Info may have changed, until it returns true.
	AwaitChange(ctx context.Context, differs func() bool) error
}

// Loan is a batch of received datagrams, valid until Return, which the
// borrower calls exactly once.
type Loan interface {
	Messages() []Message
	// Kernel reports whether the kernel socket carried them.
	Kernel() bool
	// Forfeit says, before Return, that the application never saw the last n.
	Forfeit(n int)
	Return()
}

// Flags has the values of dgram.Flags, which checks them, and one of its own.
type Flags uint64

// The flags of a send.
const (
	More Flags = 1 << iota
	DontWait
	TransmitComplete
	DeliveryComplete
	CommitComplete

	// AsSocket gives a send the manners of *net.UDPConn's Write: the kernel
	// gets an oversize datagram, and its refusal or a pending ICMP error is
	// returned.
	AsSocket Flags = 1 << 63
)

// Dest addresses one datagram.
type Dest struct {
	Peer  netip.AddrPort
	Local netip.Addr // the source; zero leaves it to the route
	ECN   uint8
	// Context comes back in the completion.
	Context uint64
	// Control replaces Local and ECN. It is only for a Descriptor, and with AsSocket.
	Control *cmsg.Control
}

// Message converts to dgram.Message. Addresses are never IPv4-mapped.
type Message = packet.Message

// Stamp is the time of a Message.
type Stamp = packet.Stamp

// Info is dgram.Info, with XDP in place of Path.
type Info struct {
	XDP                bool
	Reason, Interface  string
	Native, ZeroCopy   bool
	Queues, MaxPayload int
}

// Stats converts to dgram.Stats, which documents it.
type Stats struct {
	Accepted, Transmitted, Failed, Unconfirmed uint64
	Received, Dropped, Lost                    uint64
	KernelSent, KernelReceived                 uint64
	Kicks                                      uint64
	Invalid, Stray, ICMPErrors, Overruns       uint64
}
