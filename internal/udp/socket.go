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
	if err = s.configure(o); err == nil {
		err = explainBind(unix.Bind(s.fd, s.sockaddr(o.Local, o.Scope)), o.Local)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Socket) configure(o Options) (err error) {
	set := func(when bool, level, name, value int) {
		if when && err == nil {
			err = os.NewSyscallError("setsockopt", unix.SetsockoptInt(s.fd, level, name, value))
		}
	}
	if set(o.Mark != 0, unix.SOL_SOCKET, unix.SO_MARK, int(o.Mark)); err != nil {
		return fmt.Errorf("%w: Config.Mark needs CAP_NET_ADMIN", err)
	}
	set(true, unix.SOL_SOCKET, unix.SO_BROADCAST, 1)
	set(o.Local.Addr().IsMulticast(), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	set(true, unix.SOL_UDP, unix.UDP_GRO, 1)
	set(s.v6 && !s.v4, unix.SOL_IPV6, unix.IPV6_V6ONLY, 1)
	set(s.v6 && s.v4, unix.SOL_IPV6, unix.IPV6_V6ONLY, 0)
	for _, opt := range []struct {
		when       bool
		v4, v6, to int
	}{
		{true, unix.IP_RECVERR, unix.IPV6_RECVERR, 1},
		{true, unix.IP_RECVTOS, unix.IPV6_RECVTCLASS, 1},
		{s.wildcard, unix.IP_PKTINFO, unix.IPV6_RECVPKTINFO, 1},
		{o.TOS != 0, unix.IP_TOS, unix.IPV6_TCLASS, int(o.TOS)},
		{o.TTL != 0, unix.IP_TTL, unix.IPV6_UNICAST_HOPS, int(o.TTL)},
		{o.TTL != 0, unix.IP_MULTICAST_TTL, unix.IPV6_MULTICAST_HOPS, int(o.TTL)},
		{o.DontFragment, unix.IP_MTU_DISCOVER, unix.IPV6_MTU_DISCOVER, unix.IP_PMTUDISC_DO},
	} {
		set(opt.when && s.v4, unix.SOL_IP, opt.v4, opt.to)
		set(opt.when && s.v6, unix.SOL_IPV6, opt.v6, opt.to)
	}
	set(o.Multicast != 0 && s.v6, unix.SOL_IPV6, unix.IPV6_MULTICAST_IF, o.Multicast)
	if o.Multicast != 0 && s.v4 && err == nil {
		err = os.NewSyscallError("setsockopt", unix.SetsockoptIPMreqn(s.fd, unix.SOL_IP, unix.IP_MULTICAST_IF, &unix.IPMreqn{Ifindex: int32(o.Multicast)}))
	}
	// Without CAP_NET_ADMIN the host's limits apply.
	set(unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, o.RecvBuffer) != nil, unix.SOL_SOCKET, unix.SO_RCVBUF, o.RecvBuffer)
	set(unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, sendBuffer) != nil, unix.SOL_SOCKET, unix.SO_SNDBUF, sendBuffer)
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
	switch a, _ := unix.Getsockname(s.fd); a := a.(type) {
	case *unix.SockaddrInet4:
		local = netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		local, scope = netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port)), int(a.ZoneId)
	}
	return local, scope
}

// TTL returns the hop limits that the socket gives unicast datagrams.
func (s *Socket) TTL() (v4, v6 uint8) {
	a, _ := unix.GetsockoptInt(s.fd, unix.SOL_IP, unix.IP_TTL)
	b, _ := unix.GetsockoptInt(s.fd, unix.SOL_IPV6, unix.IPV6_UNICAST_HOPS)
	return uint8(a), uint8(b)
}

// SetMembership joins or leaves a group. Interface 0 leaves the choice to the route.
func (s *Socket) SetMembership(group netip.Addr, iface int, member bool) error {
	v4, v6 := unix.IP_DROP_MEMBERSHIP, unix.IPV6_LEAVE_GROUP
	if member {
		v4, v6 = unix.IP_ADD_MEMBERSHIP, unix.IPV6_JOIN_GROUP
	}
	return s.Control(func(fd int) error {
		if group.Is4() {
			return unix.SetsockoptIPMreqn(fd, unix.SOL_IP, v4, &unix.IPMreqn{Multiaddr: group.As4(), Ifindex: int32(iface)})
		}
		return unix.SetsockoptIPv6Mreq(fd, unix.SOL_IPV6, v6, &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(iface)})
	})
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
	return uint64(s.memory()[unix.SK_MEMINFO_DROPS])
}

// Close frees the port. It is called once.
func (s *Socket) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drops = uint64(s.memory()[unix.SK_MEMINFO_DROPS])
	_ = unix.Close(s.fd)
	s.fd = -1
}
