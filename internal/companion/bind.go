//go:build linux

package companion

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/layer"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// share calls bind, and has the socket steered together with the others on its port.
func (s *Socket) share(ctx context.Context, bind func() error) error {
	h, err := s.Host(ctx)
	if err != nil {
		return err
	}
	o := s.opts
	listens := !o.KernelOnly && !o.Peer.IsValid() && (o.Adopt == nil || !s.addrs.Load().Peer.IsValid())
	s.Port, err = fastpath.Share(fastpath.Sharer{
		Host: h, Port: o.Local.Port(), Listens: listens, Obeys: o.Obey,
		Choose: func(program []unix.SockFilter) { s.Choose(program) },
		Bind: func() (netip.AddrPort, error) {
			if err := bind(); err != nil {
				return netip.AddrPort{}, err
			}
			return s.addrs.Load().Local, nil
		},
	})
	if err == nil {
		s.readAddrs(s.addrs.Load().Peer)
	}
	return err
}

func (s *Socket) adopt(options udp.Options) (err error) {
	s.Socket, err = udp.Adopt(s.opts.Adopt, options, &s.user)
	if err == nil {
		peer, scope := s.Socket.Peer()
		s.readAddrs(netip.AddrPortFrom(s.Zone(peer.Addr(), scope), peer.Port()))
	}
	return err
}

func (s *Socket) create(options udp.Options) error {
	o := s.opts
	local, dual, err := bindAddress(o)
	if err != nil {
		return err
	}
	if wildcard := wildcardFor(local); wildcard.IsValid() {
		local, dual = wildcard, wildcard.Is6() && o.Network == "udp"
		options.Shared = !o.SoleMember
	}
	scope, err := s.scope(local.Zone())
	if err != nil {
		return err
	}
	if scope == 0 && local.Is6() && (local.IsLinkLocalMulticast() || local.IsInterfaceLocalMulticast()) {
		scope = s.routedLink(local)
	}
	if linkLocal(local) && scope == 0 {
		return advice.Add(syscall.EINVAL, fmt.Sprintf("%v is link-local: add a zone, as in %[1]v%%eth0, or set Config.Interface", local))
	}
	options.Local = netip.AddrPortFrom(local.WithZone(""), o.Local.Port())
	options.Scope, options.DualStack = scope, dual
	if local.IsMulticast() {
		options.OwnGroups, options.Shared = true, !o.SoleMember
	}
	s.Socket, err = udp.Open(options, &s.user)
	if dual && errors.Is(err, syscall.EAFNOSUPPORT) {
		options.Local, options.DualStack = netip.AddrPortFrom(netip.IPv4Unspecified(), o.Local.Port()), false
		s.Socket, err = udp.Open(options, &s.user)
	}
	if errors.Is(err, syscall.EADDRINUSE) && (o.SoleMember || local.IsMulticast()) {
		return fmt.Errorf("%w; an endpoint with Config.SoleMember shares its port with no other socket on its interface", err)
	}
	switch {
	case err == nil && options.Connects: // which reads them anyway
		s.addrs.Store(&Addrs{Local: options.Local, Scope: scope})
	case err == nil:
		s.readAddrs(netip.AddrPort{})
	}
	return err
}

// wildcardFor returns the wildcard for 224.0.0.0, ff02:: and the like, which name no group.
// Programs give them to package net to share a port, and then join groups.
func wildcardFor(addr netip.Addr) netip.Addr {
	bytes := addr.As16()
	switch {
	case addr == netip.AddrFrom4([4]byte{224}):
		return netip.IPv4Unspecified()
	case bytes == [16]byte{0xff, bytes[1]}:
		return netip.IPv6Unspecified()
	}
	return netip.Addr{}
}

// routedLink returns the interface on which the kernel would join a group, or 0.
func (s *Socket) routedLink(group netip.Addr) int {
	h, err := s.HostSoon()
	if err != nil {
		return 0
	}
	route, _ := h.Route(host.Flow{Dst: netip.AddrPortFrom(group, 0)}) // without one, the bind fails
	return route.Link
}

// bindAddress chooses the family as package net does.
func bindAddress(o *layer.Options) (addr netip.Addr, dualStack bool, err error) {
	addr, peer := o.Local.Addr().Unmap(), o.Peer.Addr()
	only4, only6 := o.Network == "udp4" || peer.Is4(), o.Network == "udp6" || peer.Is6()
	switch {
	case addr.IsValid() && !addr.IsUnspecified():
		if only4 && !addr.Is4() || only6 && !addr.Is6() {
			return addr, false, advice.Add(syscall.EAFNOSUPPORT, "Config.LocalAddr and the peer are of different families: use IPv4 or IPv6 for both")
		}
		return addr, false, nil
	case only4:
		return netip.IPv4Unspecified(), false, nil
	}
	return netip.IPv6Unspecified(), !only6, nil
}
