package udp

import (
	"net/netip"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/spare"
)

const (
	// bufferSize holds any datagram or GRO batch. The extra cache line keeps the
	// buffers' first bytes out of each other's cache sets.
	bufferSize = 65536 + 64
	// A Reader borrows fewBuffers for each read. It keeps them while its socket is busy,
	// and takes manyBuffers once it has filled them all growAfter times in a row.
	fewBuffers, manyBuffers, growAfter = 4, 32, 8
	maxMessages                        = 64
)

// buffers is the memory of one recvmmsg, and of the messages that are made from it.
type buffers struct {
	headers  []mmsghdr
	parts    []parts
	data     []byte
	messages [maxMessages]packet.Message
	origins  [maxMessages]uint8 // the header of each message
}

var spareBuffers = spare.List[buffers]{New: func() *buffers { return newBuffers(fewBuffers) }}

func newBuffers(n int) *buffers {
	b := &buffers{headers: make([]mmsghdr, n), parts: make([]parts, n), data: make([]byte, n*bufferSize)}
	b.reset(n)
	return b
}

// reset prepares the first n headers, in which the kernel overwrites the lengths.
func (b *buffers) reset(n int) {
	for i := range n {
		p := &b.parts[i]
		p.point(&b.headers[i], b.at(i), len(p.name), len(p.control))
	}
}

func (b *buffers) at(i int) []byte { return b.data[i*bufferSize:][:bufferSize] }

// Reader receives in batches, and splits what GRO has merged. Read and Done have one
// user at a time.
type Reader struct {
	// Sieve, if set, sees the first of each run of datagrams that GRO has merged.
	// Read drops the runs that it refuses.
	Sieve atomic.Pointer[func(*packet.Message, Arrival) (keep bool)]
	// Stopped keeps it from the socket. Read still returns what is buffered.
	Stopped atomic.Bool
	// Link is the interface of a recent datagram, on a wildcard address, and Merged counts
	// the datagrams that came in runs of minMerged or more.
	Link   atomic.Int32
	Merged atomic.Uint64

	// Bound is the socket's address, for datagrams that come without one.
	Bound netip.Addr

	socket *Socket
	tally  tally

	*buffers                   // nil between the reads of a quiet socket
	got      int               // how many of them the last recvmmsg filled
	next     int               // the first of those that Read has not begun
	full     int               // how many recvmmsg in a row have filled them all
	current  [1]packet.Message // the buffer being read; Data is what is left of it
	segment  int               // the size of the datagrams in that buffer
	buffered bool              // it has datagrams left, which polling the socket does not show
}

// minMerged is the length from which the kernel's way is the faster for a run.
const minMerged = 8

// Arrival describes a run of datagrams. Link and Time need Socket.Trace.
type Arrival struct {
	Link      int   // the index of its interface
	Time      int64 // in Unix nanoseconds, or 0
	Datagrams int
}

// NewReader returns a reader of the socket, which is bound to that address.
func (s *Socket) NewReader(bound netip.Addr) *Reader { return &Reader{socket: s, Bound: bound} }

// OwnReader is NewReader for the one that lasts as long as the socket. It is called once.
func (s *Socket) OwnReader(bound netip.Addr) *Reader {
	s.reader.socket, s.reader.Bound = s, bound
	return &s.reader
}

// Read implements endpoint.Feed.
func (r *Reader) Read(limit int, into []byte) []packet.Message {
	if r.buffers == nil && into != nil && r.Sieve.Load() == nil && !r.Stopped.Load() && !r.socket.busy.Load() {
		if ms, ok := r.readInto(into); ok {
			return ms
		}
	}
	n := 0
	for n == 0 && (r.buffered || r.fill(limit)) { // the sieve may refuse all of a batch
		n = r.split()
	}
	if n == 0 {
		r.Done()
		return nil
	}
	r.tally.add(r.socket, n)
	return r.messages[:n]
}

// readInto is a socket's read. It is not ok where datagrams may come merged.
func (r *Reader) readInto(p []byte) (ms []packet.Message, ok bool) {
	s := r.socket
	var name sockaddr
	for range retries {
		s.mu.RLock()
		if s.merging.Load() || s.shared.Load() { // a sharer may turn UDP_GRO on at any time
			s.mu.RUnlock()
			return nil, false
		}
		size := uint32(len(name))
		to := &name
		if s.onePeer.Load() && r.current[0].Peer.IsValid() {
			to = nil // the last one's will do, and asking is a tenth of the call's time
		}
		n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)),
			unix.MSG_DONTWAIT, uintptr(unsafe.Pointer(to)), uintptr(unsafe.Pointer(&size)))
		s.mu.RUnlock()
		if errno == 0 {
			r.current[0].Data = p[:n]
			if to != nil {
				r.current[0].Peer = name.addr(s.user)
			}
			r.tally.add(s, 1)
			return r.current[:], true
		}
		if !r.retry(errno) {
			break
		}
	}
	return nil, true
}

// retry reports whether a receive that failed with errno is to be tried again. An ICMP
// error fails one call, and has to come before the datagrams only if it ends a read.
func (r *Reader) retry(errno unix.Errno) bool {
	if !IsICMP(errno) {
		return errno == unix.EINTR
	}
	r.socket.readErrors()
	r.socket.noteRefusal(errno)
	return !r.socket.user.Interrupted()
}

// Describe implements endpoint.Describer.
func (r *Reader) Describe(i int) []byte {
	if r.buffers == nil {
		return nil
	}
	at := r.origins[i]
	return r.parts[at].received(&r.headers[at])
}

// Done implements endpoint.Feed.
func (r *Reader) Done() (more bool) {
	if r.buffers == nil {
		r.current[0].Data = nil // the caller's memory
		return false
	}
	if r.buffered {
		return true
	}
	if !r.socket.busy.Load() {
		r.reset(r.got)
		if len(r.headers) == fewBuffers {
			spareBuffers.Put(r.buffers)
		}
		r.buffers, r.current[0].Data = nil, nil
		r.got, r.next = 0, 0
	}
	return false
}

// fill reports whether the socket had something. A quiet one keeps what is not asked
// for, as a successor may be the one to read it.
func (r *Reader) fill(limit int) bool {
	if r.Stopped.Load() {
		return false
	}
	// Without UDP_GRO, a burst of GSO sends would overflow the socket before it counts as busy.
	if s := r.socket; !s.batched.Load() && !s.batched.Swap(true) {
		_ = s.change(func(fd int) error {
			s.merge(fd)
			return nil
		})
	}
	busy := r.socket.busy.Load()
	switch {
	case r.buffers == nil:
		r.buffers = spareBuffers.Get()
	case busy && r.full == growAfter && len(r.headers) < manyBuffers:
		r.buffers = newBuffers(manyBuffers)
	default:
		r.reset(r.got)
	}
	headers := r.headers
	if !busy {
		headers = headers[:min(limit, len(headers))]
	}
	r.next = 0
	for range retries {
		var errno unix.Errno
		r.got, errno = r.socket.mmsg(unix.SYS_RECVMMSG, headers, 0)
		if errno == 0 || !r.retry(errno) {
			break
		}
	}
	r.full++
	if r.got < len(r.headers) || !busy {
		r.full = 0
	}
	return r.got > 0
}

// split makes messages of what is buffered, and returns their number.
func (r *Reader) split() (n int) {
	ms, current := &r.messages, &r.current[0]
	for r.advance() && n < len(ms) {
		// Writing current for each datagram would stall the copying of it.
		rest := current.Data
		for more := true; more; more = len(rest) > 0 && n < len(ms) {
			size := min(r.segment, len(rest))
			ms[n], r.origins[n] = *current, uint8(r.next-1)
			ms[n].Data, rest = rest[:size:size], rest[size:]
			n++
		}
		current.Data, r.buffered = rest, len(rest) > 0
	}
	return n
}

// advance passes over the buffers that the sieve refuses, and reports whether one is left.
// So Done promises more only if Read has that without going to the socket.
func (r *Reader) advance() bool {
	for !r.buffered && r.next < r.got {
		r.buffered = r.open()
	}
	return r.buffered
}

// open makes the next buffer the current one, unless the sieve refuses it.
func (r *Reader) open() bool {
	h, p := &r.headers[r.next], &r.parts[r.next]
	control := cmsg.Received{Local: r.Bound, Segment: int(h.n)}
	control.Parse(p.received(h))
	if control.Interface != 0 && control.Local.Is6() {
		control.Local = r.socket.user.Zone(control.Local, control.Interface)
	}
	if int(r.Link.Load()) != control.Interface {
		r.Link.Store(int32(control.Interface))
	}
	m := &r.current[0]
	m.Data, m.Peer = r.at(r.next)[:h.n], p.name.addr(r.socket.user)
	m.Local, m.ECN = control.Local, control.ECN
	r.next, r.segment = r.next+1, control.Segment
	datagrams := 1
	if r.segment < len(m.Data) {
		datagrams = len(m.Data) / r.segment
	}
	if datagrams >= minMerged {
		r.Merged.Add(uint64(datagrams))
	}
	if sieve := r.Sieve.Load(); sieve != nil && !(*sieve)(m, Arrival{control.Interface, control.Time, datagrams}) {
		m.Data = nil
		return false
	}
	return true
}
