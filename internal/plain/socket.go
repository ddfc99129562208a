package plain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/endpoint"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// socket is the net.UDPConn and its addresses.
type socket struct {
	opts   *layer.Options
	conn   *net.UDPConn
	raw    syscall.RawConn
	v4, v6 bool           // the families that it Carries
	named  *net.Interface // Options.Interface, or nil
	group  netip.Addr     // that it was asked to bind; package net binds the wildcard then
	addrs  atomic.Pointer[addrs]
	zones  sync.Map // the index of each interface, by the name in a zone
}

type addrs struct {
	local, peer netip.AddrPort
	link        string
	mtu         int // 0 if unknown
}

func openSocket(o *layer.Options) (s *socket, err error) {
	s = &socket{opts: o}
	if o.Adopt != nil {
		err = s.adopt()
	} else {
		err = s.listen()
	}
	if err != nil {
		return nil, err
	}
	s.raw, _ = s.conn.SyscallConn() // which fails only for a nil conn
	if err = s.setUp(); err != nil {
		_ = s.conn.Close()
		return nil, err
	}
	return s, nil
}

func (s *socket) adopt() error {
	file, err := s.opts.Adopt.File()
	if err != nil {
		return bare(err)
	}
	defer file.Close()
	conn, err := net.FilePacketConn(file)
	s.conn, _ = conn.(*net.UDPConn)
	return bare(err)
}

func (s *socket) listen() error {
	o := s.opts
	network, local, host := o.Network, o.Local.Addr().Unmap(), ""
	if o.Peer.IsValid() {
		network = map[bool]string{true: "udp4", false: "udp6"}[o.Peer.Addr().Is4()]
	}
	if local.IsValid() && !local.IsUnspecified() {
		if o.Peer.IsValid() && local.Is4() != o.Peer.Addr().Is4() {
			return advice.Add(syscall.EAFNOSUPPORT, "Config.LocalAddr and the peer are of different families: use IPv4 or IPv6 for both")
		}
		scoped, _, err := s.scoped(local)
		if err != nil {
			return err
		}
		host = scoped.String()
	}
	if local.IsMulticast() {
		s.group = local
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return control(raw, func(fd handle) error {
			if o.ReusePort {
				return reusePort(fd)
			}
			return nil
		})
	}}
	conn, err := config.ListenPacket(context.Background(), network, net.JoinHostPort(host, strconv.Itoa(int(o.Local.Port()))))
	if err != nil {
		return advice.Add(bare(err), "use an address of this host, and a port that is free and that this user may bind")
	}
	s.conn = conn.(*net.UDPConn)
	return nil
}

func (s *socket) setUp() (err error) {
	o := s.opts
	if o.Interface != "" {
		if s.named, err = s.namedInterface(o.Interface); err != nil {
			return err
		}
	}
	s.readAddrs()
	if err := s.configure(); err != nil {
		return err
	}
	if s.group.IsValid() {
		return s.SetMembership(s.group, netip.Addr{}, "", true)
	}
	return nil
}

func control(raw syscall.RawConn, fn func(handle) error) (err error) {
	closed := raw.Control(func(fd uintptr) { err = fn(handle(fd)) })
	return bare(cmp.Or(closed, err))
}

func (s *socket) Control(fn func(fd uintptr)) error { return bare(s.raw.Control(fn)) }

func (s *socket) namedInterface(name string) (*net.Interface, error) {
	if index, err := strconv.Atoi(name); err == nil {
		return &net.Interface{Index: index, Name: name}, nil
	}
	link, err := s.interfaceByName(name)
	if err != nil {
		return nil, advice.New(fmt.Sprintf("interface %q: %v: use the name of one of this host's", name, syscall.ENODEV), syscall.ENODEV, err)
	}
	return link, nil
}

// scoped gives addr the index of its interface as its zone, if it needs one.
// Package net can resolve a name only where it can list the interfaces.
func (s *socket) scoped(addr netip.Addr) (_ netip.Addr, index int, err error) {
	zone := cmp.Or(addr.Zone(), s.opts.Interface)
	switch {
	case !addr.Is6() || !addr.IsLinkLocalUnicast() && !addr.IsMulticast() || zone == "" && addr.IsMulticast():
		return addr.WithZone(""), 0, nil
	case zone == "":
		return addr, 0, advice.Add(syscall.EINVAL, fmt.Sprintf("%v is link-local: add a zone, as in %[1]v%%eth0, or set Config.Interface", addr))
	}
	if known, ok := s.zones.Load(zone); ok {
		index = known.(int)
	} else {
		link, err := s.namedInterface(zone)
		if err != nil {
			return addr, 0, err
		}
		index = link.Index
		s.zones.Store(zone, index)
	}
	return addr.WithZone(strconv.Itoa(index)), index, nil
}

// Connect goes past package net, which cannot connect a socket that it has bound.
func (s *socket) Connect(peer netip.AddrPort, _ int) error {
	_, index, err := s.scoped(peer.Addr())
	if err != nil {
		return err
	}
	var to syscall.Sockaddr = &syscall.SockaddrInet6{Addr: peer.Addr().As16(), Port: int(peer.Port()), ZoneId: uint32(index)}
	if !s.v6 {
		to = &syscall.SockaddrInet4{Addr: peer.Addr().As4(), Port: int(peer.Port())}
	}
	err = control(s.raw, func(fd handle) error { return os.NewSyscallError("connect", syscall.Connect(fd, to)) })
	if errors.Is(err, syscall.ENETUNREACH) {
		return advice.Add(err, fmt.Sprintf("add a route to %v", peer.Addr()))
	}
	s.readAddrs()
	return err
}

// readAddrs keeps the old ones once the socket is closed.
func (s *socket) readAddrs() {
	_ = control(s.raw, func(fd handle) error {
		a := &addrs{local: fromSockaddr(syscall.Getsockname(fd)), peer: fromSockaddr(syscall.Getpeername(fd))}
		if s.addrs.Load() == nil {
			only6, _ := syscall.GetsockoptInt(fd, syscall.IPPROTO_IPV6, syscall.IPV6_V6ONLY)
			name, _ := syscall.Getsockname(fd)
			_, s.v6 = name.(*syscall.SockaddrInet6)
			s.v4 = a.local.Addr().Is4() || a.local.Addr().IsUnspecified() && only6 == 0
		}
		if link := cmp.Or(s.named, interfaceOf(a.local.Addr())); link != nil {
			a.link, a.mtu = link.Name, max(link.MTU, 0)
		}
		a.mtu = cmp.Or(pathMTU(fd, s.v6), a.mtu)
		if s.group.IsValid() {
			a.local = netip.AddrPortFrom(s.group, a.local.Port())
		}
		s.addrs.Store(a)
		return nil
	})
}

func fromSockaddr(a syscall.Sockaddr, _ error) netip.AddrPort {
	switch a := a.(type) {
	case *syscall.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *syscall.SockaddrInet6:
		return netip.AddrPortFrom(zoned(netip.AddrFrom16(a.Addr).Unmap(), int(a.ZoneId)), uint16(a.Port))
	}
	return netip.AddrPort{}
}

// zoned gives a link-local address the index of its interface as its zone.
func zoned(addr netip.Addr, index int) netip.Addr {
	if index == 0 || !addr.IsLinkLocalUnicast() {
		return addr
	}
	return addr.WithZone(strconv.Itoa(index))
}

// interfaceOf returns nil if no interface is known to have the address.
func interfaceOf(addr netip.Addr) *net.Interface {
	if addr.IsUnspecified() {
		return nil
	}
	links, _ := net.Interfaces()
	for _, link := range links {
		own, _ := link.Addrs()
		for _, a := range own {
			if subnet, ok := a.(*net.IPNet); ok && subnet.IP.Equal(addr.AsSlice()) {
				return &link
			}
		}
	}
	return nil
}

func (s *socket) Addrs() (local, peer netip.AddrPort) {
	a := s.addrs.Load()
	return a.local, a.peer
}

func (s *socket) Carries(addr netip.Addr) bool { return s.v4 && addr.Is4() || s.v6 && addr.Is6() }

// Lookup makes the socket its own endpoint.Router, which knows no links.
func (s *socket) Lookup(peer netip.AddrPort, local netip.Addr) *connect.Path {
	path := endpoint.GuessPath(peer, local, s.addrs.Load().mtu)
	if path.Err == nil {
		_, _, path.Err = s.scoped(peer.Addr())
	}
	return path
}

func (s *socket) Outages(func(int)) {}

func (s *socket) Down(int) bool { return false }
