package udp

import (
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/spare"
)

const maxBatch = 64

var (
	errDropped      = fmt.Errorf("the kernel dropped the datagram (%w): a queue is full, or the other end of the link has a smaller MTU", unix.ENOBUFS)
	errBatchDropped = fmt.Errorf("%w: the kernel dropped some or all of its GSO batch (%w)", cq.ErrUnconfirmed, unix.ENOBUFS)
)

// sender has the one user of Send.
type sender struct {
	// shortRuns is set once the kernel, older than 6.9, has refused more than
	// maxBatch segments.
	shortRuns bool
	// full is set from a Send that has found no room until there is some.
	full    bool
	triedAt time.Time // the last send in spite of that
	// unlabelled is set once the kernel has refused a flow label. It wants a lease for
	// each while some socket in the namespace has an exclusive one.
	unlabelled bool
	refusals   gsoRefusals
	tally      tally
	// mayWait bounds the datagrams that the host still holds, and veth is about link.
	mayWait, link int
	veth          bool
}

// scratch is the memory of one sendmmsg.
type scratch struct {
	headers [maxBatch]mmsghdr
	parts   [maxBatch]parts
	run     [batch.MaxRun]unix.Iovec
}

var scratches = spare.List[scratch]{New: func() *scratch { return new(scratch) }}

// Full implements endpoint.Socket. It is for the user of Send.
func (s *Socket) Full() bool {
	if s.out.full { // a look is far cheaper than a send that finds no room
		u := s.usage()
		s.out.full = u[unix.SK_MEMINFO_WMEM_ALLOC] >= max(u[unix.SK_MEMINFO_SNDBUF], 1)
	}
	return s.out.full
}

// AwaitRoom implements endpoint.Socket. It holds a thread, but an endpoint has only one such waiter.
func (s *Socket) AwaitRoom(most time.Duration) (room bool) {
	_ = s.Control(func(fd int) error {
		fds := [1]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
		_, err := unix.Ppoll(fds[:], new(unix.NsecToTimespec(int64(most))), nil)
		room = fds[0].Revents&unix.POLLOUT != 0
		return err
	})
	return room
}

// Send implements batch.Socket.
func (s *Socket) Send(ds []batch.Datagram, now bool) (sent, failed int, err error) {
	// Only a send shows that the route is gone, so a full socket gets one now and then.
	const tryEvery = 5 * time.Millisecond
	if s.Full() {
		if time.Since(s.out.triedAt) < tryEvery {
			return 0, 0, nil
		}
		s.out.triedAt = time.Now()
	}
	ds = s.admit(ds[:min(len(ds), maxBatch)])
	if len(ds) == 0 {
		return 0, 1, errTooManyWaiting
	}
	first, gso := gsoLength(ds), true
	if first > 1 && !s.TakesGSO(ds[0].Interface, len(ds[0].Data)) {
		first, gso = 1, false
	}
	var refusal unix.Errno
	var blame suspect
	for {
		done, errno := s.sendLabelled(ds, first, gso)
		s.out.full = errno == unix.EAGAIN
		switch {
		case errno == 0:
			if refusal != 0 {
				s.out.refuseGSO(ds[0].Interface, len(ds[0].Data), refusal)
			}
			s.sent(first + done - 1)
			return first + done - 1, 0, nil
		case errno == unix.EAGAIN:
			return 0, 0, nil
		case first > 1 && mayRefuseGSO(errno):
			refusal = errno // this route takes no GSO, or none of this size
			first, gso = 1, false
			continue
		case errno == unix.ENOBUFS && first > 1:
			return 0, first, errBatchDropped
		case errno == unix.ENOBUFS:
			return 0, 1, errDropped
		case !IsICMP(errno) || blame.isOwn(s):
			return 0, first, os.NewSyscallError("sendmsg", errno)
		}
		if errno == unix.ECONNREFUSED { // which has no local cause
			s.noteRefusal(errno)
		}
		if err := s.interruption(now); err != nil {
			return 0, 1, err
		}
		if blame.tries == retries {
			return 0, 0, nil // the errors are about other datagrams, and still coming
		}
	}
}

func (s *Socket) interruption(now bool) error {
	if now {
		return s.user.TakeICMP()
	}
	return nil
}

// suspect tells a datagram's own failure from an ICMP error about an earlier one, which
// may have the same errno: its own comes again, with no ICMP error in between.
type suspect struct {
	tries, alone int
	icmpErrors   uint64
}

func (b *suspect) isOwn(s *Socket) bool {
	// One failure without an error to read can be of an error that another goroutine has
	// read, and a second of the one behind that.
	const proof = 3
	s.readErrors()
	b.tries++
	b.alone++
	if n := s.icmpErrors.Load(); n != b.icmpErrors {
		b.icmpErrors, b.alone = n, 0
	}
	return b.alone == proof
}

// sendLabelled is sendOnce that does without flow labels where the kernel refuses them.
func (s *Socket) sendLabelled(ds []batch.Datagram, first int, gso bool) (int, unix.Errno) {
	if s.asksForLabel(&ds[0]) {
		defer s.askForLabel()()
	}
	done, errno := s.sendOnce(ds, first, gso)
	if errno == unix.EINVAL && ds[0].Label != 0 && !s.out.unlabelled {
		s.out.unlabelled = true
		done, errno = s.sendOnce(ds, first, gso)
		s.out.unlabelled = errno != unix.EINVAL
	}
	return done, errno
}

// sendOnce returns how many headers the kernel took. The first carries the leading
// first datagrams.
func (s *Socket) sendOnce(ds []batch.Datagram, first int, gso bool) (int, unix.Errno) {
	if d := &ds[0]; len(ds) == 1 && d.ECN == 0 && d.Label == 0 && d.Scope == 0 && !d.Source.IsValid() && d.Control == nil && !s.label.asking {
		return 1, s.sendTo(d)
	}
	out := scratches.Get()
	n := s.prepare(out, ds, first, gso)
	done, errno := s.mmsg(unix.SYS_SENDMMSG, out.headers[:n], 0)
	out.parts[0].iov.Base = nil // which may be the caller's memory
	scratches.Put(out)
	return done, errno
}

// sendTo is the kernel's shortest way, for a datagram without control messages.
func (s *Socket) sendTo(d *batch.Datagram) unix.Errno {
	var name sockaddr
	to, size := (*sockaddr)(nil), 0
	if d.Peer != s.peer {
		to, size = &name, name.put(d.Peer, 0)
	}
	s.mu.RLock()
	_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), uintptr(unsafe.Pointer(unsafe.SliceData(d.Data))), uintptr(len(d.Data)),
		unix.MSG_DONTWAIT, uintptr(unsafe.Pointer(to)), uintptr(size))
	s.mu.RUnlock()
	return errno
}

// SendRun implements batch.Socket. If the kernel refuses the run it takes nothing,
// and the caller falls back to Send, which finds out why.
func (s *Socket) SendRun(d batch.Datagram, ps [][]byte) (taken int, err error) {
	if !s.TakesGSO(d.Interface, len(ps[0])) {
		return 0, nil
	}
	out := scratches.Get()
	defer scratches.Put(out)
	if s.out.shortRuns {
		ps = ps[:min(len(ps), maxBatch)]
	}
	iovs, end := out.run[:0], uintptr(0)
	for _, p := range ps {
		at := uintptr(unsafe.Pointer(&p[0]))
		if at != end { // the kernel copies one long piece faster than many short ones
			iovs = append(iovs, unix.Iovec{Base: &p[0]})
		}
		last := &iovs[len(iovs)-1]
		last.SetLen(int(last.Len) + len(p))
		end = at + uintptr(len(p))
	}
	if s.asksForLabel(&d) {
		defer s.askForLabel()()
	}
	s.address(out, 0, &d, nil, len(ps[0]))
	h := &out.headers[0]
	h.Iov = &iovs[0]
	h.SetIovlen(len(iovs))
	_, errno := s.mmsg(unix.SYS_SENDMMSG, out.headers[:1], 0)
	clear(iovs) // they point into the caller's memory
	switch {
	case errno == 0:
		s.sent(len(ps))
		return len(ps), nil
	case IsICMP(errno):
		s.readErrors() // the failure may have been all that told of them
		if errno == unix.ECONNREFUSED {
			s.noteRefusal(errno)
		}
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
	for ; n < len(ds) && !d.Unresolved && len(ds[n-1].Data) == len(d.Data); n++ {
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
func (s *Socket) prepare(out *scratch, ds []batch.Datagram, first int, gso bool) int {
	s.format(out, 0, ds[:first])
	n := 1
	for i := first; i < len(ds) && (!gso || gsoLength(ds[i:]) == 1); i, n = i+1, n+1 {
		s.format(out, n, ds[i:i+1])
	}
	return n
}

// format fills header i with one datagram, or with several as one GSO send.
func (s *Socket) format(out *scratch, i int, ds []batch.Datagram) {
	data, segment := ds[0].Data, 0
	if len(ds) > 1 {
		segment = len(data)
		data = unsafe.Slice(&data[0], (len(ds)-1)*segment+len(ds[len(ds)-1].Data))
	}
	s.address(out, i, &ds[0], data, segment)
}

// address fills header i to send data with the addresses and ECN of d. A segment
// size other than 0 makes it a GSO send.
func (s *Socket) address(out *scratch, i int, d *batch.Datagram, data []byte, segment int) {
	p := &out.parts[i]
	var name, control int
	if d.Peer != s.peer {
		name = p.name.put(d.Peer, d.Scope)
	}
	if segment > 0 {
		control += cmsg.PutSegment(p.control[control:], segment)
	}
	if d.Label != 0 && !s.out.unlabelled {
		control += cmsg.PutLabel(p.control[control:], d.Label)
	}
	if s.label.asking && i == 0 {
		control += cmsg.PutStampRequest(p.control[control:])
	}
	if d.Control != nil {
		all := append(p.control[:control], d.Control...)
		p.point(&out.headers[i], data, name, len(all))
		out.headers[i].Control = &all[0]
		return
	}
	is4 := d.Peer.Addr().Is4()
	if d.ECN != 0 {
		control += cmsg.PutClass(p.control[control:], is4, uint8(s.tos.Load())&^3|d.ECN)
	}
	if d.Source.IsValid() || d.Scope != 0 {
		control += cmsg.PutSource(p.control[control:], is4, d.Source, d.Scope)
	}
	p.point(&out.headers[i], data, name, control)
}
