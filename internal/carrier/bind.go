//go:build linux

package carrier

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// share calls bind, and has the socket steered together with the others on its port.
func (b *binding) share(bind func() error) (err error) {
	o := b.opts
	listens := !o.KernelOnly && !o.Peer.IsValid() && (o.Adopt == nil || !b.addrs.Load().peer.IsValid())
	b.shared, err = fastpath.Share(fastpath.Sharer{
		Host: b.host, Port: o.Local.Port(), Listens: listens, Obeys: o.Obey,
		Choose: func(program []unix.SockFilter) { b.socket.Choose(program) },
		Bind: func() (netip.AddrPort, error) {
			if err := bind(); err != nil {
				return netip.AddrPort{}, err
			}
			return b.addrs.Load().local, nil
		},
	})
	if err == nil {
		b.readAddrs(b.addrs.Load().peer)
	}
	return err
}

func (b *binding) adopt(options udp.Options) error {
	err := b.host.Do(func() (err error) {
		b.socket, err = udp.Adopt(b.opts.Adopt, options)
		return err
	})
	if err == nil {
		peer, scope := b.socket.Peer()
		b.readAddrs(netip.AddrPortFrom(b.zone(peer.Addr(), scope), peer.Port()))
	}
	return err
}

func (b *binding) create(options udp.Options) error {
	o := b.opts
	local, dual, err := bindAddress(o)
	if err != nil {
		return err
	}
	scope, err := b.scope(local.Zone())
	if err != nil {
		return err
	}
	if linkLocal(local) && scope == 0 {
		return advice.Add(syscall.EINVAL, fmt.Sprintf("%v is link-local: add a zone, as in %[1]v%%eth0, or set Config.Interface", local))
	}
	options.Local, options.Scope, options.DualStack = netip.AddrPortFrom(local.WithZone(""), o.Local.Port()), scope, dual
	if local.IsMulticast() {
		options.OwnGroups, options.Shared = true, !o.SoleMember
	}
	err = b.host.Do(func() (err error) {
		if b.socket, err = udp.Open(options); dual && errors.Is(err, syscall.EAFNOSUPPORT) {
			options.Local, options.DualStack = netip.AddrPortFrom(netip.IPv4Unspecified(), o.Local.Port()), false
			b.socket, err = udp.Open(options)
		}
		return err
	})
	if errors.Is(err, syscall.EADDRINUSE) && (o.SoleMember || local.IsMulticast()) {
		return fmt.Errorf("%w; an endpoint with Config.SoleMember shares its port with no other socket on its interface", err)
	}
	if err == nil {
		b.readAddrs(netip.AddrPort{})
	}
	return err
}

// bindAddress chooses the family as package net does.
func bindAddress(o *Options) (addr netip.Addr, dualStack bool, err error) {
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
