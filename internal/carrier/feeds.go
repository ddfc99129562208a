//go:build linux

package carrier

import (
	"encoding/binary"
	"net/netip"
	"sync/atomic"

	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/udp"
	"github.com/xdpfab/xdpfab/xdp"
)

// socketFeed reads the kernel socket.
type socketFeed struct {
	*udp.Reader
	in *receiver
}

func (f socketFeed) read(ms []Message) int {
	f.Fixed, f.Stopped, f.Sieve = len(*f.in.polled.Load()) > 0, f.in.socketShared.Load(), nil
	if sieve := f.in.sieve.Load(); sieve != nil {
		f.Fixed, f.Sieve = false, *sieve // behind a firewall, short flows keep the socket busy
	}
	return f.Read(ms)
}

func (f socketFeed) done() bool { return f.Buffered() }

// ringFeed reads an RX ring. Entries stay in the ring while they are lent, so
// that they count against the endpoint's quota.
type ringFeed struct {
	ring    *xdp.Ring[xdp.Desc]
	mem     []byte
	refill  func(from, to uint32)
	virtual bool
	stamped bool // the program has written the time of arrival over each frame's first bytes
	zone    func(netip.Addr) netip.Addr
	invalid *atomic.Uint64

	released, next, end uint32 // end is the producer index as last read
	joined              []byte // frames of several descriptors, put together
}

// maxJoined takes the longest frame twice over.
const maxJoined = 64 << 10

func (f *ringFeed) read(ms []Message) int {
	if f.end-f.next >= uint32(len(ms)) {
		// If all of those are invalid, later frames may have used up their wakeup.
		if n := f.parse(ms); n > 0 {
			return n
		}
	}
	if f.end = f.ring.Produced(); f.end == f.next {
		return 0
	}
	return f.parse(ms)
}

// parse fills ms from the entries before end.
func (f *ringFeed) parse(ms []Message) int {
	f.joined = f.joined[:0]
	descs := f.ring.Span(f.next, f.end)
	n := packet.ParseRun(ms, f.mem, descs)
	f.next += uint32(n)
	var boot int64
	if f.stamped {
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
			f.invalid.Add(1)
			f.joined = f.joined[:used] // or a run of these would hide what follows
			continue
		}
		if f.stamped {
			m.Stamp = packet.StampOf(boot + int64(binary.NativeEndian.Uint64(frame)))
		}
		if m.Local.Is6() {
			m.Peer, m.Local = netip.AddrPortFrom(f.zone(m.Peer.Addr()), m.Peer.Port()), f.zone(m.Local)
		}
		n++
	}
	if n == 0 && f.released != f.next {
		f.done() // all were invalid
	}
	return n
}

// join takes the descriptors of one frame, or none if it has no room for it or
// the frame is not yet whole.
func (f *ringFeed) join() []byte {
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

func (f *ringFeed) done() bool {
	f.refill(f.released, f.next)
	f.released = f.next
	return f.next != f.end
}
