// Package udp is a kernel UDP socket that never blocks, with sendmmsg, GSO,
// recvmmsg, GRO and the error queue.
package udp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sendBuffer is large because datagrams that wait for a next hop count against it,
// and must leave room for those to other peers.
const sendBuffer = 2 << 20

// Options say what to open.
type Options struct {
	Local     netip.AddrPort // a valid address, without a zone
	Scope     int            // the interface of a link-local Local
	DualStack bool           // with [::], take IPv4 too
	Multicast int            // the interface to send to groups on, or 0
	Device    int            // the only interface to hear, or 0
	OwnGroups bool           // hear only the groups that this socket has joined
	NoLoop    bool           // this host gets no copy of what is sent to a group
	Shared    bool           // SO_REUSEADDR
	ReusePort bool

	RecvBuffer   int
	Mark         uint32
	TOS, TTL     uint8
	DontFragment bool
}

// Socket is safe for concurrent use, except for Send, SendRun, Connect and each
// Reader. Those have one user at a time, and none during or after Close.
type Socket struct {
	mu    sync.RWMutex // keeps fd open
	fd    int
	drops uint64 // the last value of Dropped, saved by Close
	// inherited is what the socket had dropped before Adopt.
	inherited uint64

	ttlMu      sync.Mutex
	ttl4, ttl6 uint8 // as set, or 0

	owner      ownership
	errorsRead atomic.Uint64 // entries of the error queue

	v4, v6     bool // the families that it carries
	wildcard   bool
	tos        uint8
	peer       netip.AddrPort
	out        sender
	unresolved unresolvedHops
}

// Open returns a bound socket in the calling thread's namespace.
func Open(o Options) (*Socket, error) {
	addr := o.Local.Addr()
	s := &Socket{v4: addr.Is4() || o.DualStack, v6: addr.Is6(), wildcard: addr.IsUnspecified(), tos: o.TOS}
	family := unix.AF_INET
	if s.v6 {
		family = unix.AF_INET6
	}
	var err error
	if s.fd, err = unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	if err = s.configure(o, true); err == nil {
		err = explainBind(unix.Bind(s.fd, s.sockaddr(o.Local, o.Scope)), o.Local)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// configure leaves a socket that is not fresh as it is, where o asks for nothing.
func (s *Socket) configure(o Options, fresh bool) (err error) {
	if o.TTL != 0 {
		s.ttl4, s.ttl6 = o.TTL, o.TTL
	}
	set := s.setter(&err)
	if set(o.Mark != 0, unix.SOL_SOCKET, unix.SO_MARK, int(o.Mark)); err != nil {
		return fmt.Errorf("%w: Config.Mark needs CAP_NET_ADMIN", err)
	}
	set(fresh, unix.SOL_SOCKET, unix.SO_BROADCAST, 1)
	set(o.Shared, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	set(o.ReusePort, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
	set(o.Device != 0, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, o.Device)
	set(fresh, unix.SOL_UDP, unix.UDP_GRO, 1)
	set(fresh && s.v6 && !s.v4, unix.SOL_IPV6, unix.IPV6_V6ONLY, 1)
	set(fresh && s.v6 && s.v4, unix.SOL_IPV6, unix.IPV6_V6ONLY, 0)
	for _, opt := range []struct {
		when       bool
		v4, v6, to int
	}{
		{true, unix.IP_RECVERR, unix.IPV6_RECVERR, 1},
		{true, unix.IP_RECVTOS, unix.IPV6_RECVTCLASS, 1},
		{s.wildcard, unix.IP_PKTINFO, unix.IPV6_RECVPKTINFO, 1},
		{o.NoLoop, unix.IP_MULTICAST_LOOP, unix.IPV6_MULTICAST_LOOP, 0},
		{o.OwnGroups, unix.IP_MULTICAST_ALL, unix.IPV6_MULTICAST_ALL, 0},
		{o.TOS != 0, unix.IP_TOS, unix.IPV6_TCLASS, int(o.TOS)},
		{o.TTL != 0, unix.IP_TTL, unix.IPV6_UNICAST_HOPS, int(o.TTL)},
		{o.TTL != 0, unix.IP_MULTICAST_TTL, unix.IPV6_MULTICAST_HOPS, int(o.TTL)},
		{o.DontFragment, unix.IP_MTU_DISCOVER, unix.IPV6_MTU_DISCOVER, unix.IP_PMTUDISC_DO},
	} {
		set(opt.when && s.v4, unix.SOL_IP, opt.v4, opt.to)
		set(opt.when && s.v6, unix.SOL_IPV6, opt.v6, opt.to)
	}
	if o.Multicast != 0 && err == nil {
		err = s.sendGroupsOn(o.Multicast)
	}
	// Without CAP_NET_ADMIN the host's limits apply.
	grow := func(force, name, size int) {
		have := s.option(unix.SOL_SOCKET, name) / 2 // the kernel doubles what is set
		set((fresh || have < size) && unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, force, size) != nil && fresh, unix.SOL_SOCKET, name, size)
	}
	grow(unix.SO_RCVBUFFORCE, unix.SO_RCVBUF, o.RecvBuffer)
	grow(unix.SO_SNDBUFFORCE, unix.SO_SNDBUF, sendBuffer)
	return err
}

func explainBind(err error, local netip.AddrPort) error {
	var remedy string
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EADDRINUSE):
		remedy = fmt.Sprintf("choose another port, or stop the program that `ss -uap sport = %d` names", local.Port())
	case errors.Is(err, unix.EADDRNOTAVAIL):
		remedy = "use an address that `ip address` lists and that is not tentative"
	case errors.Is(err, unix.EACCES):
		remedy = "choose a port from 1024, or grant CAP_NET_BIND_SERVICE"
	default:
		remedy = "check the address and its zone"
	}
	return fmt.Errorf("%w: %s", os.NewSyscallError("bind", err), remedy)
}

func (s *Socket) sockaddr(a netip.AddrPort, scope int) unix.Sockaddr {
	if s.v6 {
		return &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port()), ZoneId: uint32(scope)}
	}
	return &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
}

// Carries reports whether the socket takes addr's family.
func (s *Socket) Carries(addr netip.Addr) bool { return s.v4 && addr.Is4() || s.v6 && addr.Is6() }

// Connect fixes the peer. For a socket on a wildcard, the kernel then chooses the
// local address too.
func (s *Socket) Connect(peer netip.AddrPort, scope int) error {
	if err := unix.Connect(s.fd, s.sockaddr(peer, scope)); err != nil {
		return os.NewSyscallError("connect", err)
	}
	s.peer = peer
	return nil
}

// Control runs fn on the descriptor, or returns net.ErrClosed.
func (s *Socket) Control(fn func(fd int) error) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.fd < 0 {
		return net.ErrClosed
	}
	return fn(s.fd)
}

// Local returns the bound address and its scope.
func (s *Socket) Local() (local netip.AddrPort, scope int) {
	return fromSockaddr(unix.Getsockname(s.fd))
}

// Peer returns the connected address and its scope, or zeros.
func (s *Socket) Peer() (peer netip.AddrPort, scope int) { return fromSockaddr(unix.Getpeername(s.fd)) }

func fromSockaddr(a unix.Sockaddr, _ error) (addr netip.AddrPort, scope int) {
	switch a := a.(type) {
	case *unix.SockaddrInet4:
		addr = netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		addr, scope = netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port)), int(a.ZoneId)
	}
	return addr, scope
}

func (s *Socket) memory() (info [unix.SK_MEMINFO_VARS]uint32) {
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(s.fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return info
}

// Dropped counts what the kernel discarded for this socket.
func (s *Socket) Dropped() uint64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.fd < 0 {
		return s.drops
	}
	return uint64(s.memory()[unix.SK_MEMINFO_DROPS]) - s.inherited
}

// Close frees the port. It is called once.
func (s *Socket) Close() {
	s.LeaveToSuccessor()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drops = uint64(s.memory()[unix.SK_MEMINFO_DROPS]) - s.inherited
	_ = unix.Close(s.fd)
	s.fd = -1
}
