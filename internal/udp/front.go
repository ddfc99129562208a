package udp

import (
	"math"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// OpenInFront returns a socket in the calling thread's namespace that gets, in place
// of s, what arrives for s at local, by the interface with this index.
func (s *Socket) OpenInFront(local netip.Addr, link int) (front *Socket, err error) {
	bound, _ := s.Local()
	peer, scope := s.Peer()
	err = s.Control(func(fd int) error {
		// Both need SO_REUSEADDR, but only during the bind.
		if s.option(unix.SOL_SOCKET, unix.SO_REUSEADDR) == 0 {
			if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
				return os.NewSyscallError("setsockopt", err)
			}
			defer func() { _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 0) }()
		}
		front, err = Open(Options{
			Local: netip.AddrPortFrom(local, bound.Port()), Scope: link, Device: link, RecvBuffer: 1 << 20,
			inFront: true, Shared: true, ReusePort: s.option(unix.SOL_SOCKET, unix.SO_REUSEPORT) != 0,
		}, s.user)
		if err == nil && peer.IsValid() {
			if err = front.Connect(peer, scope); err != nil {
				front.Close()
			}
		}
		return err
	})
	return front, err
}

// Deafen binds the socket to an interface that does not exist.
func (s *Socket) Deafen() error {
	return s.Control(func(fd int) error {
		return os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, math.MaxInt32))
	})
}
