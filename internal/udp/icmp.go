package udp

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/spare"
)

// ICMPError is what the network said about a datagram.
type ICMPError struct {
	Peer  netip.AddrPort
	Errno unix.Errno
	// Hard is set where a connected socket without IP_RECVERR would return it.
	Hard bool
}

// errorBuffer is the memory of one reading of the error queue.
type errorBuffer struct {
	header [1]mmsghdr
	parts  parts
	quoted [64]byte // the headers of a datagram that has a timestamp
}

var errorBuffers = spare.List[errorBuffer]{New: func() *errorBuffer { return new(errorBuffer) }}

// ReadErrors gives the User what the error queue has. With watch, it also has that done
// for each later entry, by the process's goroutine. Without, those wait for a call that
// they fail.
func (s *Socket) ReadErrors(watch bool) {
	if watch {
		_ = s.change(func(fd int) error {
			s.watch(fd)
			return nil
		})
	}
	s.readErrors()
}

// errorsAtOnce keeps a flood from holding anybody up.
const errorsAtOnce = 256

// readErrors reports whether it has left some in the error queue.
func (s *Socket) readErrors() (more bool) {
	if s.shared.Load() {
		s.readEars()
	}
	if !s.ownsErrors() {
		return false
	}
	if !s.queuesErrors() {
		s.takePending()
		return false
	}
	b := errorBuffers.Get()
	defer errorBuffers.Put(b)
	h, p := &b.header[0], &b.parts
	for range errorsAtOnce {
		p.point(h, b.quoted[:], len(p.name), len(p.control))
		if _, errno := s.mmsg(unix.SYS_RECVMMSG, b.header[:], unix.MSG_ERRQUEUE); errno != 0 {
			return false
		}
		// Local errors are left out: the call that caused one has returned it.
		if e := cmsg.ParseError(p.received(h)); e.Origin == unix.SO_EE_ORIGIN_ICMP || e.Origin == unix.SO_EE_ORIGIN_ICMP6 {
			s.icmpErrors.Add(1)
			s.user.ICMP(ICMPError{p.name.addr(s.user), e.Errno, hard(e)})
		} else if e.Origin == unix.SO_EE_ORIGIN_TIMESTAMPING {
			s.noteLabel(b.quoted[:h.n])
		}
	}
	return true
}

// takePending reads the one error that a connected socket keeps without an error queue.
func (s *Socket) takePending() {
	var errno unix.Errno
	_ = s.Control(func(int) error {
		errno = unix.Errno(s.option(unix.SOL_SOCKET, unix.SO_ERROR))
		return nil
	})
	if errno != 0 {
		s.noteRefusal(errno)
	}
}

// noteRefusal gives the User an ICMP error that a call has returned, where that call is
// all that tells of it.
func (s *Socket) noteRefusal(errno unix.Errno) {
	if !s.queuesErrors() {
		peer, _ := s.Peer()
		s.user.ICMP(ICMPError{peer, errno, true})
	}
}

// hard leaves out what may pass by itself: no route, no answer from the next hop,
// and a hop limit that ran out.
func hard(e cmsg.QueuedError) bool {
	unreachable, expired, passing := uint8(3), uint8(11), []uint8{0, 1, 5, 11, 12}
	if e.Origin == unix.SO_EE_ORIGIN_ICMP6 {
		unreachable, expired, passing = 1, 3, []uint8{0, 2, 3}
	}
	return e.Type != expired && (e.Type != unreachable || !slices.Contains(passing, e.Code))
}

// IsICMP reports whether Linux gives a UDP socket this errno for some ICMP error.
// Several of them have local causes too.
func IsICMP(errno unix.Errno) bool {
	switch errno {
	case unix.ECONNREFUSED, unix.EHOSTUNREACH, unix.ENETUNREACH, unix.EHOSTDOWN, unix.ENONET,
		unix.EMSGSIZE, unix.EACCES, unix.EPROTO, unix.ENOPROTOOPT, unix.EOPNOTSUPP:
		return true
	}
	return false
}

// retries outlasts a burst of ICMP errors, each of which fails one call, whichever peer
// that is for. So does each reading of the error queue that leaves another behind.
const retries = 32
