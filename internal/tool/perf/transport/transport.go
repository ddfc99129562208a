// Package transport puts each way of moving datagrams behind one interface, so
// that the same loops measure them all.
package transport

import (
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// Conn is one end of a flow. One goroutine uses it; another may only call
// SetDeadline and Mode.
type Conn interface {
	// ReadFromUDPAddrPort and Connect let a listener find and fix its peer.
	ReadFromUDPAddrPort(p []byte) (int, netip.AddrPort, error)
	Connect(peer netip.AddrPort) error
	// Send hands over the messages that lie end to end in buf, at most
	// Options.Batch of them and each Options.Size long.
	Send(buf []byte) error
	// Recv waits for a message, and lends fn those that have arrived.
	Recv(fn func([]byte)) error
	// Echo is Recv that sends each message back.
	Echo() error
	SetDeadline(t time.Time) error
	// Mode says how the connection really runs. It fails if, since the last
	// call, traffic took another path than the transport's name promises.
	Mode() (string, error)
	Close() error
}

// Options say what to open.
type Options struct {
	Local netip.AddrPort // bound by a listener
	Peer  netip.AddrPort // dialled if valid
	Size  int            // of a message
	Batch int            // most messages in a Send
	Flows int            // connections that share the interface
	Sleep bool           // a receiver never spins
	Peers int            // raw only: addresses in PeerNet that a sender speaks for
}

// gathers reports whether a receiver gains from [gather]: it spins, and nobody
// waits for its answer.
func (o Options) gathers() bool { return o.Batch > 1 && !o.Sleep }

// Transport is a named way of moving messages.
type Transport struct {
	Name string
	Open func(Options) (Conn, error)
	// Bulk says that many messages travel in one buffer.
	Bulk bool
	// LocalOnly says that it needs a veth pair with one queue to itself.
	LocalOnly bool
}

var all = []Transport{
	{Name: "xdp", Open: openXDP},
	{Name: "udp", Open: openUDP},
	{Name: "mmsg", Open: openMmsg},
	{Name: "gso", Open: openGSO, Bulk: true},
	{Name: "udp-spin", Open: openSpin},
	{Name: "raw", Open: openRaw, LocalOnly: true},
	{Name: "kernel", Open: openKernel, Bulk: true},
	{Name: "framed", Open: openFramed},
	{Name: "packed", Open: openPacked, Bulk: true},
}

// Names lists the transports.
func Names() []string {
	names := make([]string, len(all))
	for i, t := range all {
		names[i] = t.Name
	}
	return names
}

// Lookup finds a transport by name.
func Lookup(name string) (Transport, error) {
	for _, t := range all {
		if t.Name == name {
			return t, nil
		}
	}
	return Transport{}, fmt.Errorf("unknown transport %q: use %s", name, strings.Join(Names(), ", "))
}

const (
	// MaxBatch is the most that sendmmsg takes.
	MaxBatch = 1024
	// callBatch is where larger batches of single datagrams stop paying.
	callBatch = 64
	// spinFor is as long as an endpoint spins by default before it sleeps.
	spinFor = 50 * time.Microsecond
	// gatherFor is a receiver's pause after it has caught up with a stream.
	gatherFor = 16 * time.Microsecond
)

// gather lets a stream's next datagrams pile up. A receiver that takes each as
// it comes keeps pulling cache lines away from the sender, which slows that.
func gather() {
	for start, waited := time.Now(), time.Duration(0); waited < gatherFor; {
		waited = time.Since(start)
	}
}

// BestBatch is the number of messages in a Send at which t runs fastest.
func (t Transport) BestBatch(size int) int {
	if !t.Bulk {
		return callBatch
	}
	// Whole GSO buffers, and few enough to stay in the cache.
	return min(MaxBatch, 8*segments(size, maxSegments))
}

// PerSlot is how many messages take the room of one full frame at the receiver.
func (t Transport) PerSlot(size, batch int) int {
	if !t.Bulk {
		return 1
	}
	const frame, overhead = 1400, 4
	return max(1, min(batch, frame/(size+overhead)))
}
