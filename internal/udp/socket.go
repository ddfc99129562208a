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

	"github.com/xdpfab/xdpfab/internal/epoll"
)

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
	Connects  bool // Connect follows, which binds a socket that has no address or port
	inFront   bool // see OpenInFront

	RecvBuffer   int
	Mark         uint32
	TOS, TTL     uint8
	DontFragment bool
}

// Socket is safe for concurrent use, except for the methods of batch.Socket and Connect.
// Those have one user at a time.
type Socket struct {
	mu      sync.RWMutex // keeps fd open and the same
	fd      int          // -1 once closed
	merging atomic.Bool  // UDP_GRO may be on
	onePeer atomic.Bool  // it got its port by connecting, and its peer needs no zone
	reader  Reader       // beside what it needs, which saves a quiet read a cache miss

	user     User
	v4, v6   bool // the families that it carries
	wildcard bool
	cookie   uint64 // set if it is among the allies

	polled      atomic.Pointer[epoll.File] // has fd, from the first Wait
	busy        atomic.Bool
	batched     atomic.Bool   // it has been read through buffers, which can split what is merged
	shared      atomic.Bool   // another process may have it
	leaving     atomic.Bool   // and is then the one to take its errors
	wantsErrors atomic.Bool   // the program has asked for what the error queue holds
	raw         atomic.Bool   // the program reads or writes the descriptor
	tos         atomic.Uint32 // as set
	icmpErrors  atomic.Uint64

	lending sync.Mutex // is taken before mu, and held while the reports are not as the endpoint needs them

	state      sync.Mutex // is taken after mu, and guards these
	ttl4, ttl6 uint8      // as set, or 0
	drops      dropCount
	ears       []ear
	watching   watching
	program    program

	peer       netip.AddrPort
	out        sender
	label      kernelLabel
	unresolved unresolvedHops
}

// Open returns a bound socket in the calling thread's namespace.
func Open(o Options, u User) (*Socket, error) {
	addr := o.Local.Addr()
	s := &Socket{user: u, v4: addr.Is4() || o.DualStack, v6: addr.Is6(), wildcard: addr.IsUnspecified()}
	s.tos.Store(uint32(o.TOS))
	family := unix.AF_INET
	if s.v6 {
		family = unix.AF_INET6
	}
	var err error
	if s.fd, err = unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	if o.ReusePort || o.inFront {
		s.ally()
	}
	connectBinds := o.Connects && s.wildcard && o.Local.Port() == 0
	s.onePeer.Store(connectBinds)
	if err = s.configure(o, true); err == nil && !connectBinds {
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
	set(fresh && s.v6 && !s.v4, unix.SOL_IPV6, unix.IPV6_V6ONLY, 1)
	set(fresh && s.v6 && s.v4, unix.SOL_IPV6, unix.IPV6_V6ONLY, 0)
	for _, opt := range []struct {
		when       bool
		v4, v6, to int
	}{
		{fresh, unix.IP_RECVERR, unix.IPV6_RECVERR, 1},
		{true, unix.IP_RECVTOS, unix.IPV6_RECVTCLASS, 1},
		{s.wildcard && !o.Connects, unix.IP_PKTINFO, unix.IPV6_RECVPKTINFO, 1},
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
	small := fresh || s.option(unix.SOL_SOCKET, unix.SO_RCVBUF)/2 < o.RecvBuffer // the kernel doubles what is set
	set(small && unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, o.RecvBuffer) != nil && fresh, unix.SOL_SOCKET, unix.SO_RCVBUF, o.RecvBuffer)
	return err
}

func explainBind(err error, local netip.AddrPort) error {
	var remedy string
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EADDRINUSE):
		remedy = fmt.Sprintf("the port is in use: choose another, or stop the program that `ss -uap sport = %d` names", local.Port())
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
	if scope != 0 || s.peer.IsValid() {
		s.onePeer.Store(false)
	}
	return s.change(func(fd int) error {
		if err := unix.Connect(fd, s.sockaddr(peer, scope)); err != nil {
			return os.NewSyscallError("connect", err)
		}
		s.peer = peer
		s.closeEars()
		return nil
	})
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

// change is Control that also holds s.state.
func (s *Socket) change(fn func(fd int) error) error {
	return s.Control(func(fd int) error {
		s.state.Lock()
		defer s.state.Unlock()
		return fn(fd)
	})
}

// Local returns the bound address and its scope.
func (s *Socket) Local() (local netip.AddrPort, scope int) { return s.name(unix.SYS_GETSOCKNAME) }

// Peer returns the connected address and its scope, or zeros.
func (s *Socket) Peer() (peer netip.AddrPort, scope int) { return s.name(unix.SYS_GETPEERNAME) }

func (s *Socket) name(call uintptr) (addr netip.AddrPort, scope int) {
	var name sockaddr
	size := uint32(len(name))
	s.mu.RLock()
	_, _, errno := unix.RawSyscall(call, uintptr(s.fd), uintptr(unsafe.Pointer(&name)), uintptr(unsafe.Pointer(&size)))
	s.mu.RUnlock()
	if errno != 0 {
		return addr, 0
	}
	return name.parse()
}

// memory needs s.mu.
func (s *Socket) memory() (info [unix.SK_MEMINFO_VARS]uint32, ok bool) {
	size := uint32(unsafe.Sizeof(info))
	_, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(s.fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return info, errno == 0
}

// usage is memory for a caller that holds no lock.
func (s *Socket) usage() [unix.SK_MEMINFO_VARS]uint32 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	info, _ := s.memory()
	return info
}

// dropCount widens the kernel's count, which has 32 bits.
type dropCount struct {
	total uint64
	last  uint32
}

func (c *dropCount) note(kernels uint32) {
	c.total += uint64(kernels - c.last)
	c.last = kernels
}

// Dropped counts what the kernel discarded for this socket.
func (s *Socket) Dropped() uint64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.state.Lock()
	defer s.state.Unlock()
	s.noteDrops()
	return s.drops.total
}

func (s *Socket) noteDrops() {
	if info, ok := s.memory(); ok {
		s.drops.note(info[unix.SK_MEMINFO_DROPS])
	}
}

// Close frees the port. It is called once.
func (s *Socket) Close() {
	defer s.unally()
	s.mu.Lock()
	s.closeEars()
	s.noteDrops()
	fd, file := s.fd, s.polled.Load()
	if s.watching.watched {
		epoll.Unwatch(fd)
	}
	s.fd = -1
	s.mu.Unlock()
	if file != nil {
		file.Close()
	} else {
		_ = unix.Close(fd)
	}
}
