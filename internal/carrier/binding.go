//go:build linux

package carrier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// The socket's receive buffer takes about as many datagrams as an RX ring.
const defaultRxRing, bytesPerDatagram = 2048, 2048

// binding is the companion: the kernel socket that holds the endpoint's addresses.
type binding struct {
	opts   *Options
	host   *host.Host
	socket *udp.Socket
	named  *host.Link // Options.Interface as it was at opening, or nil
	addrs  atomic.Pointer[addrs]
	groups groups
}

type addrs struct {
	local, peer netip.AddrPort
	scope       int // the interface of a link-local address, or 0
}

func bind(ctx context.Context, o *Options) (*binding, error) {
	h, err := host.Open(ctx)
	if err != nil {
		return nil, err
	}
	b := &binding{opts: o, host: h}
	if err := b.open(ctx); err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

func (b *binding) open(ctx context.Context) (err error) {
	o := b.opts
	if b.host.Sync(); o.Interface != "" {
		if b.named, err = b.host.FindLink(ctx, o.Interface); err != nil {
			return err
		}
	}
	options := udp.Options{
		Multicast: b.namedIndex(), RecvBuffer: cmp.Or(o.RxRing, defaultRxRing) * bytesPerDatagram,
		Mark: o.Mark, TOS: o.TOS, TTL: o.TTL, DontFragment: o.DontFragment, ReusePort: o.ReusePort, OwnGroups: o.SoleMember,
	}
	if o.SoleMember {
		options.Device = b.namedIndex()
	}
	if o.Adopt != nil {
		err = b.adopt(options)
	} else {
		err = b.create(options)
	}
	if err != nil {
		return err
	}
	return b.openGroups()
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

func (b *binding) close() {
	if b.socket != nil {
		b.socket.Close()
	}
	b.host.Close()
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

func (b *binding) Addrs() (local, peer netip.AddrPort) {
	a := b.addrs.Load()
	return a.local, a.peer
}

// readAddrs follows a bind or a connect, which can fix the local address.
func (b *binding) readAddrs(peer netip.AddrPort) {
	local, scope := b.socket.Local()
	b.addrs.Store(&addrs{netip.AddrPortFrom(b.zone(local.Addr(), scope), local.Port()), peer, scope})
}

func (b *binding) namedIndex() int {
	if b.named == nil {
		return 0
	}
	return b.named.Index
}

// scope returns the index of the interface with that name, or else of Options.Interface.
func (b *binding) scope(name string) (int, error) {
	if name == "" {
		return b.namedIndex(), nil
	}
	link, err := b.host.LinkByName(name)
	if err != nil {
		return 0, err
	}
	return link.Index, nil
}

func linkLocal(addr netip.Addr) bool { return addr.Is6() && addr.IsLinkLocalUnicast() }

// zone is a udp.Zoner.
func (b *binding) zone(addr netip.Addr, index int) netip.Addr {
	if !linkLocal(addr) || index == 0 {
		return addr
	}
	return addr.WithZone(b.host.LinkName(index))
}
