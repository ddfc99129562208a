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
	// Send hands over at most Options.Batch messages of at most Options.Size
	// bytes. They lie end to end in one buffer.
	Send(messages [][]byte) error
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

// PeerNet has the addresses that [OpenClients] speaks for. The listener needs a
// route to them by way of the sender.
var PeerNet = netip.MustParsePrefix("198.19.0.0/16")

// Poller is a Conn that can receive without waiting.
type Poller interface {
	// Poll lends fn the messages that have arrived, if any.
	Poll(fn func([]byte))
}

// Options say what to open.
type Options struct {
	Local netip.AddrPort // bound by a listener
	Peer  netip.AddrPort // dialled if valid
	Size  int            // of the largest message
	Batch int            // most messages in a Send
	Flows int            // connections that share the interface
	Sleep bool           // a receiver never spins
	// Calls, if set, are how an endpoint or the udp transport is used.
	Calls    Calls
	Coalesce bool // see dgram.Config
}

// gathers reports whether a receiver gains from [gather]: it spins, and nobody
// waits for its answer.
func (o Options) gathers() bool { return o.Batch > 1 && !o.Sleep }

// Transport is a named way of moving messages.
type Transport struct {
	Name string
	Open func(Options) (Conn, error)
	// GSO says that it may send a run of equal-sized messages as one buffer, and
	// GRO that it receives one so.
	GSO, GRO bool
	// Framed says that it speaks only to its like.
	Framed bool
	// Packs says that many messages of any size share a packet.
	Packs bool
	// OneSize says that it takes no mixed sizes.
	OneSize bool
	// NeedsNAPI says that it gains only where the receiving interface has a poll loop.
	NeedsNAPI bool
	// LocalOnly says that it needs a veth pair with one queue to itself.
	LocalOnly bool
	// WarmUp is for how long it needs busy traffic before it runs as it will stay.
	WarmUp time.Duration
}

var all = []Transport{
	{Name: "xdp", Open: openXDP},
	{Name: "xdp-poll", Open: openPolling},
	{Name: "auto", Open: openAuto, GSO: true, WarmUp: earnRings},
	{Name: "udp", Open: openUDP},
	{Name: "mmsg", Open: openMmsg},
	{Name: "mmsg-poll", Open: openMmsgPolling, NeedsNAPI: true},
	{Name: "gso", Open: openGSO, GSO: true, GRO: true, OneSize: true},
	{Name: "udp-spin", Open: openSpin},
	{Name: "raw", Open: openRaw, LocalOnly: true},
	{Name: "kernel", Open: openKernel, GSO: true, GRO: true, WarmUp: getBusy},
	{Name: "framed", Open: openFramed, Framed: true},
	{Name: "packed", Open: openPacked, Framed: true, Packs: true},
	{Name: "packed-kernel", Open: openPackedKernel, Framed: true, Packs: true, WarmUp: getBusy},
}

// Names lists the transports.
func Names() []string {
	names := make([]string, len(all))
	for i, t := range all {
		names[i] = t.Name
	}
	return names
}

// Lookup finds a transport by name, in any letter case.
func Lookup(name string) (Transport, error) {
	for _, t := range all {
		if strings.EqualFold(t.Name, name) {
			return t, nil
		}
	}
	return Transport{}, fmt.Errorf("unknown transport %q: use %s", name, strings.Join(Names(), ", "))
}

const (
	// MaxBatch is the most that sendmmsg takes.
	MaxBatch = 1024
	// DefaultRing is the library's default for Config.RxRing.
	DefaultRing = 2048
	// callBatch is where larger batches of single datagrams stop paying.
	callBatch = 64
	// spinFor is the longest that an endpoint spins by default before it sleeps.
	spinFor = 50 * time.Microsecond
	// earnRings outlasts the 200 ms within which a busy default endpoint takes the rings.
	earnRings = 300 * time.Millisecond
	// getBusy outlasts the 30 ms after which an endpoint's socket takes GRO batches and spins.
	getBusy = 100 * time.Millisecond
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
func (t Transport) BestBatch(size Size) int {
	if t.Packs || t.GSO && !size.Mixed() {
		// Whole GSO buffers, and few enough to stay in the cache.
		return min(MaxBatch, 8*segments(size.Max, maxSegments))
	}
	return callBatch
}

// PerSlot is how many of t's messages take the room of one full frame at receiver.
func (t Transport) PerSlot(receiver Transport, size Size, batch int) int {
	if t.Packs || t.GSO && receiver.GRO && !size.Mixed() {
		const frame, overhead = 1400, 4
		return max(1, min(batch, frame/(int(size.Mean())+overhead)))
	}
	return 1
}
