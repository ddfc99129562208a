//go:build linux

// Package rxring is the receiving half of the ring lane: it turns the frames of an
// AF_XDP RX ring into messages, and amid a stream runs the driver's poll loop.
package rxring

import (
	"encoding/binary"
	"net/netip"
	"sync/atomic"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/companion"
	"github.com/xdpfab/xdpfab/internal/endpoint"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/layer"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/xdp"
)

// Config says whose ring a Feed reads.
type Config struct {
	Options *layer.Options
	Core    *endpoint.Conn
	Socket  *companion.Socket
	FD      int // the socket's
	Host    *host.Host
	Link    *host.Link
	// Invalid counts damaged frames, and InRuns the datagrams that look like the pieces
	// of a kernel's GSO send.
	Invalid, InRuns *atomic.Uint64
}

// Feed reads an RX ring. Entries stay in the ring while they are lent, so that they
// count against the endpoint's quota.
type Feed struct {
	Config
	Lookout *endpoint.Lookout

	ring    *xdp.Ring[xdp.Desc]
	mem     []byte
	rx      *fastpath.Receiver
	virtual bool        // checksums may arrive unfinished
	ahead   int         // how many to read, even if fewer are asked for
	driver  *driverPoll // nil where nothing polls

	released, next, end uint32 // end is the producer index as last read
	longBatches         uint32
	joined              []byte // frames of several descriptors, put together
	messages            [endpoint.MaxLoan]layer.Message
	origins             origins
}

// New precedes the steering of rx's traffic.
func New(cfg Config, rx *fastpath.Receiver) *Feed {
	lease, _ := rx.Lease()
	f := &Feed{
		Config: cfg, Lookout: &endpoint.Lookout{Ring: *rx.Ring, Valve: rx.Valve}, ring: rx.Ring, mem: rx.Mem, rx: rx, virtual: lease.Virtual,
		// What is read ahead keeps its frames until the last is taken, so it is a small part of the ring.
		ahead: min(endpoint.MaxLoan, int(rx.Ring.Size()/32)),
	}
	f.driver = newDriverPoll(f)
	return f
}

// Close follows the last Done.
func (f *Feed) Close() {
	if f.driver != nil {
		f.driver.close()
	}
}

// Read implements endpoint.Feed.
func (f *Feed) Read(limit int, _ []byte) []layer.Message {
	ms := f.messages[:max(limit, f.ahead)]
	if f.driver != nil {
		ms = ms[:f.driver.read(ms)]
	} else {
		ms = ms[:f.read(ms)]
	}
	if len(ms) == 0 {
		f.settle()
	} else if len(ms) >= batch.MinRun && f.virtual {
		f.lookForRun(ms)
	}
	return ms
}

// lookForRun samples long batches. A GSO send comes as datagrams of one size from one
// peer, whose kernel has left their checksums unfinished.
func (f *Feed) lookForRun(ms []layer.Message) {
	const sampling = 8
	f.longBatches++
	sampled := f.longBatches%sampling == 0
	if !sampled && !f.Options.BusyPoll {
		return
	}
	a, b := &ms[len(ms)-batch.MinRun], &ms[len(ms)-1]
	d := f.ring.At(f.next - 1)
	var m layer.Message
	if a.Peer != b.Peer || len(a.Data) != len(b.Data) || packet.Parse(&m, f.mem[d.Addr:][:d.Len], false) {
		return
	}
	if sampled {
		f.InRuns.Add(uint64(sampling * len(ms)))
	}
	if f.driver != nil {
		f.driver.sawRun()
	}
}

// settle follows the release of all that was read.
func (f *Feed) settle() {
	at := f.released
	if f.driver != nil && f.driver.streaming() {
		at-- // which the producer has passed
	}
	if f.Lookout.QuietAt.Load() != at {
		f.Lookout.QuietAt.Store(at)
	}
}

// maxJoined takes the longest frame twice over.
const maxJoined = 64 << 10

func (f *Feed) read(ms []layer.Message) int {
	if f.end-f.next >= uint32(len(ms)) {
		// If all of those are invalid, later frames may have used up their wakeup.
		if n := f.parse(ms); n > 0 {
			return n
		}
	}
	f.end = f.ring.Produced()
	if f.end == f.next {
		return 0
	}
	return f.parse(ms)
}

// parse fills ms from the entries before end.
func (f *Feed) parse(ms []layer.Message) int {
	f.joined = f.joined[:0]
	descs := f.ring.Span(f.next, f.end)
	n := packet.ParseRun(ms, f.mem, descs)
	f.next += uint32(n)
	f.origins.run = descs[:n]
	var boot int64 // the program has written the time since then over each frame's first bytes
	if f.Options.Timestamps {
		boot = bootTime()
		for i, d := range descs[:n] {
			ms[i].Stamp = packet.StampOf(boot + int64(binary.NativeEndian.Uint64(f.mem[d.Addr:])))
		}
	}
	for n < len(ms) && f.next != f.end {
		d := f.ring.At(f.next)
		var frame []byte
		used := len(f.joined)
		if d.Options&xdp.Continued == 0 {
			frame = f.mem[d.Addr:][:d.Len]
			f.next++
		} else if frame = f.join(); frame == nil {
			break
		}
		m := &ms[n]
		if !packet.Parse(m, frame, f.virtual) {
			f.Invalid.Add(1)
			f.joined = f.joined[:used] // or a run of these would hide what follows
			continue
		}
		if f.Options.Timestamps {
			m.Stamp = packet.StampOf(boot + int64(binary.NativeEndian.Uint64(frame)))
		}
		if m.Local.Is6() {
			m.Peer, m.Local = netip.AddrPortFrom(f.Socket.Zone(m.Peer.Addr(), f.Link.Index), m.Peer.Port()), f.Socket.Zone(m.Local, f.Link.Index)
		}
		f.origins.frames[n] = frame
		n++
	}
	if n == 0 && f.released != f.next {
		f.Done() // all were invalid
	}
	return n
}

// join takes the descriptors of one frame, or none if it has no room for it or
// the frame is not yet whole.
func (f *Feed) join() []byte {
	if f.joined == nil {
		f.joined = make([]byte, 0, maxJoined)
	}
	start := len(f.joined)
	for i := f.next; i != f.end; i++ {
		d := f.ring.At(i)
		if len(f.joined)+int(d.Len) > maxJoined {
			break
		}
		f.joined = append(f.joined, f.mem[d.Addr:][:d.Len]...)
		if d.Options&xdp.Continued == 0 {
			f.next = i + 1
			return f.joined[start:]
		}
	}
	return nil
}

// Done implements endpoint.Feed.
func (f *Feed) Done() bool {
	f.rx.Refill(f.released, f.next)
	f.released = f.next
	f.settle()
	return f.next != f.end
}
