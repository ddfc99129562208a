package udp

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/epoll"
)

// ICMPError is what the network said about a datagram.
type ICMPError struct {
	Peer  netip.AddrPort
	Errno unix.Errno
	// Hard is set where a connected socket without IP_RECVERR would return it.
	Hard bool
}

// witnessed is how much of a frame has all of its headers.
const witnessed = 128

// WatchErrors reads the error queue from a goroutine of its own. It calls report
// with each ICMP error, and left with the start of the frame of each Witness
// datagram that a driver took. Call stop before Close; it waits for those calls.
func (s *Socket) WatchErrors(zone Zoner, report func(ICMPError), left func(frame []byte, at time.Time)) (stop func(), err error) {
	set, err := epoll.New()
	if err != nil {
		return nil, err
	}
	// With no events asked for, epoll reports errors but not arriving data.
	if err := set.Add(s.fd, 0); err != nil {
		set.Close()
		return nil, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		headers, p, frame := make([]mmsghdr, 1), new(parts), make([]byte, witnessed)
		_ = set.Wait(func(uintptr) bool {
			for !set.Closed() {
				p.point(&headers[0], frame, len(p.name), len(p.control))
				if _, errno := mmsg(unix.SYS_RECVMMSG, s.fd, headers, unix.MSG_ERRQUEUE); errno != 0 {
					break
				}
				s.errorsRead.Add(1)
				// Local errors are left out: the call that caused one has returned it.
				switch e := cmsg.ParseError(p.received(&headers[0])); e.Origin {
				case unix.SO_EE_ORIGIN_ICMP, unix.SO_EE_ORIGIN_ICMP6:
					report(ICMPError{p.addr(zone), e.Errno, hard(e)})
				case unix.SO_EE_ORIGIN_TIMESTAMPING:
					var stamp cmsg.Received
					stamp.Parse(p.received(&headers[0]))
					left(frame[:headers[0].n], time.Unix(0, stamp.Time))
				}
			}
			return false
		})
	}()
	return sync.OnceFunc(func() { set.Close(); <-done }), nil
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

// retries outlasts a burst of ICMP errors, each of which fails one call. So does
// each reading of the error queue that leaves another behind.
const retries = 32

// worthRetrying reports whether a failed send or receive may succeed if repeated.
// An ICMP error fails the socket's next call, whichever peer that is for.
func worthRetrying(errno unix.Errno) bool { return IsICMP(errno) || errno == unix.EINTR }
