package udp

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/cq"
)

const maxBatch = 64

var (
	errDropped      = fmt.Errorf("the kernel dropped the datagram (%w): a queue is full, or the other end of the link has a smaller MTU", unix.ENOBUFS)
	errBatchDropped = fmt.Errorf("%w: the kernel dropped some or all of its GSO batch (%w)", cq.ErrUnconfirmed, unix.ENOBUFS)
)

type sender struct {
	headers []mmsghdr
	parts   []parts
	run     []unix.Iovec
	// shortRuns is set once the kernel, older than 6.9, has refused more than
	// maxBatch segments.
	shortRuns bool
	refusals  gsoRefusals
}

func (s *sender) allocate() {
	if s.headers == nil {
		s.headers, s.parts, s.run = make([]mmsghdr, maxBatch), make([]parts, maxBatch), make([]unix.Iovec, 0, 2*maxBatch)
	}
}

// Send implements batch.Socket.
func (s *Socket) Send(ds []batch.Datagram) (sent, failed int, err error) {
	if ds = s.admit(ds[:min(len(ds), maxBatch)]); len(ds) == 0 {
		return 0, 1, errTooManyWaiting
	}
	first, gso, refusal := gsoLength(ds), true, unix.Errno(0)
	if first > 1 && !s.TakesGSO(ds[0].Interface, len(ds[0].Data)) {
		first, gso = 1, false
	}
	n := s.prepare(ds, first, gso)
	for try, errorsRead := 0, s.errorsRead.Load(); ; try++ {
		done, errno := mmsg(unix.SYS_SENDMMSG, s.fd, s.out.headers[:n], 0)
		switch {
		case errno == 0:
			if refusal != 0 {
				s.out.refuseGSO(ds[0].Interface, len(ds[0].Data), refusal)
			}
			return first + done - 1, 0, nil
		case errno == unix.EAGAIN:
			return 0, 0, nil
		case first > 1 && (errno == unix.EINVAL || errno == unix.EIO || errno == unix.EMSGSIZE):
			first, refusal = 1, errno // this route takes no GSO, or none of this size
			n = s.prepare(ds, first, false)
		case errno == unix.ENOBUFS && first > 1:
			return 0, first, errBatchDropped
		case errno == unix.ENOBUFS:
			return 0, 1, errDropped
		case worthRetrying(errno) && try == retries && s.errorsRead.Load() != errorsRead:
			return 0, 0, nil // the errors are about other datagrams, and still coming
		case !worthRetrying(errno) || try == retries:
			return 0, first, os.NewSyscallError("sendmsg", errno)
		}
	}
}

// SendRun implements batch.Socket. If the kernel refuses the run it takes nothing,
// and the caller falls back to Send, which finds out why.
func (s *Socket) SendRun(d batch.Datagram, ps [][]byte) (taken int, err error) {
	if !s.TakesGSO(d.Interface, len(ps[0])) {
		return 0, nil
	}
	s.out.allocate()
	if s.out.shortRuns {
		ps = ps[:min(len(ps), maxBatch)]
	}
	iovs, end := s.out.run, uintptr(0)
	for _, p := range ps {
		at := uintptr(unsafe.Pointer(&p[0]))
		if at != end { // the kernel copies one long piece faster than many short ones
			iovs = append(iovs, unix.Iovec{Base: &p[0]})
		}
		last := &iovs[len(iovs)-1]
		last.SetLen(int(last.Len) + len(p))
		end = at + uintptr(len(p))
	}
	s.address(0, &d, nil, len(ps[0]))
	h := &s.out.headers[0]
	h.Iov = &iovs[0]
	h.SetIovlen(len(iovs))
	_, errno := mmsg(unix.SYS_SENDMMSG, s.fd, s.out.headers[:1], 0)
	clear(iovs) // they point into the caller's memory
	switch {
	case errno == 0:
		return len(ps), nil
	case errno == unix.ENOBUFS:
		return len(ps), errBatchDropped
	case errno == unix.EINVAL && len(ps) > maxBatch:
		s.out.shortRuns = true
	}
	return 0, nil
}

// gsoLength counts the datagrams at the start of ds that one GSO send can carry.
func gsoLength(ds []batch.Datagram) int {
	d, n := &ds[0], 1
	for ; n < len(ds) && !d.Unresolved && !d.Witness && !ds[n].Witness && len(ds[n-1].Data) == len(d.Data); n++ {
		next := &ds[n]
		if len(next.Data) == 0 || len(next.Data) > len(d.Data) ||
			next.Peer != d.Peer || next.Source != d.Source || next.Scope != d.Scope || next.ECN != d.ECN {
			break
		}
	}
	return n
}

// prepare fills headers and returns their number. The first header carries the
// leading first datagrams. With gso, it stops before the next datagrams that
// could share a GSO send. Only the first header may carry more
// than one datagram: sendmmsg loses the error of a later one, and sending a GSO
// batch again to learn it could duplicate a part.
func (s *Socket) prepare(ds []batch.Datagram, first int, gso bool) int {
	s.out.allocate()
	s.format(0, ds[:first])
	n := 1
	for i := first; i < len(ds) && (!gso || gsoLength(ds[i:]) == 1); i, n = i+1, n+1 {
		s.format(n, ds[i:i+1])
	}
	return n
}

// format fills header i with one datagram, or with several as one GSO send.
func (s *Socket) format(i int, ds []batch.Datagram) {
	data, segment := ds[0].Data, 0
	if len(ds) > 1 {
		segment = len(data)
		data = unsafe.Slice(&data[0], (len(ds)-1)*segment+len(ds[len(ds)-1].Data))
	}
	s.address(i, &ds[0], data, segment)
}

// address fills header i to send data with the addresses and ECN of d. A segment
// size other than 0 makes it a GSO send.
func (s *Socket) address(i int, d *batch.Datagram, data []byte, segment int) {
	p, name, control := &s.out.parts[i], 0, 0
	if d.Peer != s.peer {
		name = p.putName(d.Peer, d.Scope)
	}
	if segment > 0 {
		control += cmsg.PutSegment(p.control[control:], segment)
	}
	if d.Witness {
		control += cmsg.PutWitness(p.control[control:])
	}
	is4 := d.Peer.Addr().Is4()
	if d.ECN != 0 {
		control += cmsg.PutClass(p.control[control:], is4, s.tos&^3|d.ECN)
	}
	if d.Source.IsValid() || d.Scope != 0 {
		control += cmsg.PutSource(p.control[control:], is4, d.Source, d.Scope)
	}
	p.point(&s.out.headers[i], data, name, control)
}
