package udp

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/epoll"
)

// WatchErrors calls report, from a goroutine of its own, with each ICMP error
// and the peer that it is about. Call stop before Close; it waits for report.
func (s *Socket) WatchErrors(zone Zoner, report func(netip.AddrPort, unix.Errno)) (stop func(), err error) {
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
		headers, p := make([]mmsghdr, 1), new(parts)
		_ = set.Wait(func(uintptr) bool {
			for !set.Closed() {
				p.point(&headers[0], nil, len(p.name), len(p.control))
				if _, errno := mmsg(unix.SYS_RECVMMSG, s.fd, headers, unix.MSG_ERRQUEUE); errno != 0 {
					break
				}
				// Local errors are left out: the call that caused one has returned it.
				if errno := cmsg.ICMPError(p.received(&headers[0])); errno != 0 {
					report(p.addr(zone), errno)
				}
			}
			return false
		})
	}()
	return func() { set.Close(); <-done }, nil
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

// retries outlasts a burst of ICMP errors, each of which fails one call.
const retries = 32

// worthRetrying reports whether a failed send or receive may succeed if repeated.
// An ICMP error fails the socket's next call, whichever peer that is for.
func worthRetrying(errno unix.Errno) bool { return IsICMP(errno) || errno == unix.EINTR }
