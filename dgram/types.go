package dgram

import (
	"net/netip"
	"strconv"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/packet"
)

// Flags modify a send. An unknown flag, or two completion levels, is EINVAL.
type Flags uint64

const (
	// More queues the datagram without a kick. It leaves with the next flush:
	// a send without More or one that fails, Flush, a full batch, a read that
	// is about to wait, WaitCompletions, Connect, CloseWrite, Close, or the end
	// of Config.MaxDelay.
	More Flags = 1 << iota
	// DontWait returns ErrAgain where the send would wait for room.
	DontWait
	// TransmitComplete asks for a completion once the driver or the kernel has
	// taken the datagram without an error. It says nothing about the peer.
	TransmitComplete
	// DeliveryComplete asks for a completion once the peer's application has
	// received the message. Framed endpoints only.
	DeliveryComplete
	// CommitComplete asks for a completion once the peer's application has
	// called Commit for the message. Framed endpoints only.
	CommitComplete
)

// Test for these with errors.Is.
var (
	// ErrAgain refuses a DontWait send that found no room. The queue has been
	// flushed, so a retry loop advances. It is also syscall.EAGAIN.
	ErrAgain = cq.ErrAgain
	// ErrCompletionsFull refuses a send that asked for a completion while
	// Config.Completions of those were outstanding or unread.
	ErrCompletionsFull = cq.ErrFull
	// ErrOverrun is the completion that stands for failures and ICMP errors
	// that did not fit in the queue.
	ErrOverrun = cq.ErrOverrun
	// ErrUnconfirmed completes a datagram whose fate cannot be known.
	ErrUnconfirmed = cq.ErrUnconfirmed
	// ErrAborted completes a datagram that was still queued at release.
	ErrAborted = cq.ErrAborted
)

// Path is the way that an endpoint's datagrams take.
type Path uint8

const (
	// PathAuto is a socket, only faster: the rings wherever they give a socket's
	// result sooner, and else the kernel, with Info.Reason. Unless it names an
	// interface, it takes them only while it is busy. It never takes generic XDP.
	PathAuto Path = iota
	// PathXDP is AF_XDP from the start, or an error at opening.
	PathXDP
	// PathKernel is a kernel socket, with sendmmsg, GSO and GRO.
	PathKernel
)

// String returns "auto", "xdp" or "kernel".
func (p Path) String() string {
	switch p {
	case PathAuto:
		return "auto"
	case PathXDP:
		return "xdp"
	case PathKernel:
		return "kernel"
	}
	return "Path(" + strconv.Itoa(int(p)) + ")"
}

// Firewall says how the fast path treats the host's packet filters.
type Firewall uint8

const (
	// FirewallObey keeps a flow on the kernel socket unless the rules are proven to
	// accept all of it unchanged, and always under NAT or tc.
	FirewallObey Firewall = iota
	// FirewallBypass puts traffic on the rings whatever the rules say.
	FirewallBypass
)

// Message is one datagram. Received addresses are never IPv4-mapped.
type Message struct {
	// Data is the payload. In Recv it is valid only until fn returns.
	Data []byte
	// Peer is the source of a received datagram, the destination of a sent one.
	Peer netip.AddrPort
	// Local is this host's address in the datagram. In SendMsg the zero value,
	// or a group or broadcast address, leaves the choice to the route.
	Local netip.Addr
	// ECN is the IP header's two congestion bits. SendMsg does not send those of a
	// received Message back: build a new one to mark a reply.
	ECN     uint8
	arrived packet.Stamp
	// Seq is the sender's seq on a framed endpoint, for Commit. Otherwise 0.
	Seq uint64
}

// Time returns when the datagram reached this host, however late it was read. It
// is zero without Config.Timestamps.
func (m Message) Time() time.Time {
	if at := m.arrived.UnixNano(); at != 0 {
		return time.Unix(0, at)
	}
	return time.Time{}
}

// Completion is the outcome of one datagram, or an event that belongs to none.
type Completion struct {
	// Seq is what the send returned. It is 0 for an ICMP error and ErrOverrun.
	Seq uint64
	// Err is nil for a success, which is reported only on request.
	Err error
	// Peer is the destination that the outcome or the ICMP error is about.
	Peer netip.AddrPort
	// Missed is, with ErrOverrun, the number of completions that did not fit.
	Missed uint64
	// Context is that of a Datagram, and 0 for every other send.
	Context uint64
}

// Info says how an endpoint runs at this moment.
type Info struct {
	// Path is PathXDP while the rings can carry the endpoint's ordinary traffic
	// both ways, and otherwise PathKernel, whatever Config.Path is.
	Path Path
	// Reason says, in one line, why the endpoint has less than the best mode: the kernel and
	// not AF_XDP, generic and not native, copy and not zero-copy.
	Reason string
	// Interface is the one in use, or empty if the endpoint has none.
	Interface string
	// Native is true if the program runs in the driver.
	Native bool
	// ZeroCopy is true if the device reads and writes the frames itself.
	ZeroCopy bool
	// Queues is the number of RX queues on the fast path.
	Queues int
	// MaxPayload is the most that Send takes for the peer. Without a peer it is
	// the interface's limit, and the path to a given peer may take less.
	MaxPayload int
}

// Stats are an endpoint's counters since it was opened. With nothing in flight,
// Accepted == Transmitted + Failed + Unconfirmed.
type Stats struct {
	Accepted    uint64 // sends that returned a seq
	Transmitted uint64 // taken by the driver or the kernel without an error
	Failed      uint64 // never left
	Unconfirmed uint64 // may or may not have left

	Received uint64 // given to the application
	// Dropped reached the endpoint and were discarded: no room, or Invalid. A
	// GRO batch that finds the kernel socket full counts as one.
	Dropped uint64
	Lost    uint64 // framed: sent by the peer and never given to the application

	KernelSent     uint64 // of Transmitted, those that the kernel socket carried
	KernelReceived uint64 // of Received, those that the kernel socket carried
	Kicks          uint64 // times that queued datagrams were handed to the kernel

	Invalid    uint64 // of Dropped, those that the fast path found damaged
	Stray      uint64 // framed: packets of another connection or protocol
	ICMPErrors uint64 // errors that the network sent back
	Overruns   uint64 // completions that did not fit in the queue
}
