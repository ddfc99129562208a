package udp

import (
	"errors"
	"math"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// OpenInFront returns a socket in the calling thread's namespace that gets, in place
// of s, what arrives for s at local, by the interface with this index. It gives every
// control message that the rings do.
func (s *Socket) OpenInFront(local netip.Addr, link int) (front *Socket, err error) {
	reusePort := s.ReusesPort()
	if reusePort && s.v6 && !s.wildcard { // the kernel puts a later IPv6 socket of such a port behind
		return nil, errors.ErrUnsupported
	}
	if err := mayDeafen(); err != nil {
		return nil, err
	}
	bound, _ := s.Local()
	peer, scope := s.Peer()
	mapped := s.v6 && local.Is4()
	if mapped {
		local = netip.AddrFrom16(local.As16())
	}
	err = s.Control(func(fd int) error {
		// Both need SO_REUSEADDR, but only during the bind.
		if s.option(unix.SOL_SOCKET, unix.SO_REUSEADDR) == 0 {
			if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
				return os.NewSyscallError("setsockopt", err)
			}
			defer func() { _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 0) }()
		}
		front, err = Open(Options{
			Local: netip.AddrPortFrom(local, bound.Port()), DualStack: mapped, Scope: link, Device: link,
			RecvBuffer: s.option(unix.SOL_SOCKET, unix.SO_RCVBUF) / 2, // the kernel doubles it
			inFront:    true, Shared: true, ReusePort: reusePort,
		}, s.user)
		return err
	})
	if err != nil {
		return nil, err
	}
	set := front.setter(&err)
	for _, r := range reports {
		set(r.level == unix.SOL_IP && front.v4 || r.level == unix.SOL_IPV6 && front.v6, r.level, r.code, 1)
	}
	if err == nil && peer.IsValid() {
		err = front.Connect(peer, scope)
	}
	if err != nil {
		front.Close()
		return nil, err
	}
	return front, nil
}

// Deafen binds the socket to an interface that does not exist.
func (s *Socket) Deafen() error { return s.Control(deafen) }

func deafen(fd int) error {
	return os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, math.MaxInt32))
}

// mayDeafen tries a second binding, which needs CAP_NET_RAW. A socket in front that
// cannot be made deaf would lose what it gets as it is closed.
func mayDeafen() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	if err := deafen(fd); err != nil {
		return err
	}
	return deafen(fd)
}
