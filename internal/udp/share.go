package udp

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host"
)

// Adopt returns a socket on a duplicate of conn's descriptor, which has to be of the
// calling thread's namespace. Of o's addresses it takes no notice.
func Adopt(conn *net.UDPConn, o Options, u User) (*Socket, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &Socket{user: u}
	if closed := raw.Control(func(fd uintptr) { s.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }); closed != nil {
		return nil, advice.Add(net.ErrClosed, "pass a *net.UDPConn that is open")
	}
	if err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	local, _ := s.Local()
	s.wildcard, s.v6 = local.Addr().IsUnspecified(), local.Addr().Is6()
	s.v4 = local.Addr().Is4() || s.wildcard && s.option(unix.SOL_IPV6, unix.IPV6_V6ONLY) == 0
	s.peer, _ = s.Peer()
	s.drops.last = s.usage()[unix.SK_MEMINFO_DROPS]
	s.shared.Store(true) // whoever passed it on may go on, or keep it for the next successor
	s.program = program{touched: true, asked: s.reporting()}
	s.program.traced = s.stampsMarked()
	if err = s.checkAdoptable(local.Port()); err == nil {
		err = s.configure(o, false)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	s.noteTOS()
	if s.ReusesPort() {
		s.ally()
	}
	s.Overhear()
	return s, nil
}

// checkAdoptable also learns, from a new socket, which hop limits were set.
func (s *Socket) checkAdoptable(port uint16) error {
	if s.option(unix.SOL_SOCKET, unix.SO_PROTOCOL) != unix.IPPROTO_UDP {
		return advice.Add(unix.EPROTONOSUPPORT, "the socket is no UDP socket: pass one that is")
	}
	if port == 0 {
		return advice.Add(unix.EINVAL, "the socket has no port: bind it first")
	}
	here, err := unix.Socket(s.option(unix.SOL_SOCKET, unix.SO_DOMAIN), unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(here)
	s.noteHopLimits((&Socket{fd: here}).hopLimits())
	return host.CheckNamespace(s.fd)
}

// StopMerging turns UDP_GRO off, for a socket that a plain reader may share.
// Datagrams that the kernel has merged already would then be read as one, so drain
// is called until the socket is empty at the moment of the change. Nobody else may
// read meanwhile.
func (s *Socket) StopMerging(drain func()) error {
	const tries = 100
	for try, merging := 1, true; merging; try++ {
		err := s.Control(func(fd int) error {
			merging = s.option(unix.SOL_UDP, unix.UDP_GRO) != 0 && !stopIfEmpty(fd, try == tries)
			s.merging.Store(merging)
			return nil
		})
		if err != nil {
			return err
		}
		if merging {
			drain()
		}
	}
	return nil
}

func stopIfEmpty(fd int, anyway bool) (stopped bool) {
	_ = unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_GRO, 0)
	// Unlike SIOCINQ, this sees an empty datagram, behind which a merged one may wait.
	if _, _, err := unix.Recvfrom(fd, nil, unix.MSG_PEEK|unix.MSG_DONTWAIT); errors.Is(err, unix.EAGAIN) || anyway {
		return true
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_GRO, 1)
	return false
}

// Choose gives the socket's SO_REUSEPORT group a program that returns the number of
// the socket for each datagram. With nil the kernel chooses by its hash again. So it
// does if the program is refused.
func (s *Socket) Choose(program []unix.SockFilter) {
	_ = s.Control(func(fd int) error {
		if program != nil && unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}) == nil {
			return nil
		}
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_REUSEPORT_BPF, 0)
	})
}

// ReusesPort reports whether SO_REUSEPORT is set. Nobody else may use the socket yet.
func (s *Socket) ReusesPort() bool { return s.option(unix.SOL_SOCKET, unix.SO_REUSEPORT) != 0 }
