package udp

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/packet"
)

const (
	// bufferSize holds any datagram or GRO batch. The extra cache line keeps the
	// buffers' first bytes out of each other's cache sets.
	bufferSize = 65536 + 64
	// BusyBuffers is how many buffers a Reader has once its socket has proved busy.
	BusyBuffers = 32
)

// Reader receives in batches, and splits what GRO has merged.
type Reader struct {
	// Fixed keeps it from growing, for a socket that is busy only for moments.
	Fixed bool
	// Sieve, if set, sees the first of each run of datagrams that GRO has merged.
	// Read drops the runs that it refuses.
	Sieve func(*packet.Message, Arrival) (keep bool)
	// Stopped keeps it from the socket. Read still returns what is buffered.
	Stopped bool

	fd      int
	zone    Zoner
	bound   netip.Addr
	headers []mmsghdr
	parts   []parts
	buffers []byte

	got     int            // how many buffers the last recvmmsg filled
	next    int            // the first of those that Read has not begun
	current packet.Message // the buffer being read; Data is what is left of it
	segment int            // the size of the datagrams in that buffer
}

// Arrival describes a run of datagrams. Link and Time need Socket.Trace.
type Arrival struct {
	Link      int   // the index of its interface
	Time      int64 // in Unix nanoseconds, or 0
	Datagrams int
}

// NewReader returns a reader that starts with that many buffers, of 64 KiB each.
// It grows to 32 once a recvmmsg has filled them all. bound is the socket's address.
func (s *Socket) NewReader(buffers int, bound netip.Addr, zone Zoner) *Reader {
	r := &Reader{fd: s.fd, zone: zone, bound: bound}
	r.allocate(buffers)
	return r
}

func (r *Reader) allocate(buffers int) {
	r.headers, r.parts, r.buffers = make([]mmsghdr, buffers), make([]parts, buffers), make([]byte, buffers*bufferSize)
	r.reset(buffers)
}

// reset prepares the first n headers, in which the kernel overwrites the lengths.
func (r *Reader) reset(n int) {
	for i := range n {
		p := &r.parts[i]
		p.point(&r.headers[i], r.buffer(i), len(p.name), len(p.control))
	}
}

// Buffered reports whether Read has datagrams left from its last recvmmsg. Polling
// the socket does not show those.
func (r *Reader) Buffered() bool { return r.next < r.got || len(r.current.Data) > 0 }

// Read fills ms with what has arrived, valid until the next Read, and returns
// their number.
func (r *Reader) Read(ms []packet.Message) int {
	if !r.Buffered() && !r.Stopped {
		r.fill()
	}
	n := 0
	for n < len(ms) && r.Buffered() {
		if len(r.current.Data) == 0 {
			if r.next++; !r.open(r.next - 1) {
				if n == 0 && !r.Buffered() && !r.Stopped {
					r.fill() // or what was refused would hide what follows
				}
				continue
			}
		}
		// Writing r.current for each datagram would stall the copying of it.
		rest := r.current.Data
		for more := true; more; more = len(rest) > 0 && n < len(ms) {
			size := min(r.segment, len(rest))
			ms[n] = r.current
			ms[n].Data, rest = rest[:size:size], rest[size:]
			n++
		}
		r.current.Data = rest
	}
	return n
}

func (r *Reader) buffer(i int) []byte { return r.buffers[i*bufferSize:][:bufferSize] }

func (r *Reader) fill() {
	if r.got == len(r.headers) && r.got < BusyBuffers && !r.Fixed {
		r.allocate(BusyBuffers)
	} else {
		r.reset(r.got)
	}
	r.next = 0
	// An ICMP error fails one call. WatchErrors reports it, from the error queue.
	for range retries {
		var errno unix.Errno
		if r.got, errno = mmsg(unix.SYS_RECVMMSG, r.fd, r.headers, 0); !worthRetrying(errno) {
			return
		}
	}
}

// open makes buffer i the current one, unless the sieve refuses it.
func (r *Reader) open(i int) bool {
	h, p := &r.headers[i], &r.parts[i]
	control := cmsg.Received{Local: r.bound, Segment: int(h.n)}
	control.Parse(p.received(h))
	if control.Interface != 0 && control.Local.Is6() {
		control.Local = r.zone(control.Local, control.Interface)
	}
	r.segment = control.Segment
	m := &r.current
	m.Data, m.Peer, m.Local, m.ECN = r.buffer(i)[:h.n], p.addr(r.zone), control.Local, control.ECN
	if r.Sieve != nil && !r.Sieve(m, Arrival{control.Interface, control.Time, max(1, len(m.Data)/max(1, r.segment))}) {
		m.Data = nil
		return false
	}
	return true
}
