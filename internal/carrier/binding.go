//go:build linux

package carrier

import (
	"cmp"
	"context"
	"net/netip"
	"sync/atomic"

	"github.com/xdpfab/xdpfab/internal/fastpath"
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
	named  atomic.Pointer[host.Link] // the latest interface called Options.Interface, or nil
	shared *fastpath.SharedSocket    // nil without SO_REUSEPORT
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
		link, err := b.host.FindLink(ctx, o.Interface)
		if err != nil {
			return err
		}
		b.named.Store(link)
	}
	options := udp.Options{
		Multicast: b.namedIndex(), RecvBuffer: cmp.Or(o.RxRing, defaultRxRing) * bytesPerDatagram,
		Mark: o.Mark, TOS: o.TOS, TTL: o.TTL, DontFragment: o.DontFragment, ReusePort: o.ReusePort, OwnGroups: o.SoleMember,
	}
	if o.SoleMember {
		options.Device, options.NoLoop = b.namedIndex(), true
	}
	switch {
	case o.Adopt != nil:
		if err = b.adopt(options); err == nil && b.socket.ReusesPort() {
			err = b.share(func() error { return nil })
		}
	case o.ReusePort:
		err = b.share(func() error { return b.create(options) })
	default:
		err = b.create(options)
	}
	if err != nil {
		return err
	}
	return b.openGroups()
}

func (b *binding) close() {
	if b.shared != nil {
		b.shared.Close(b.socket.Close)
	} else if b.socket != nil {
		b.socket.Close()
	}
	b.host.Close()
}

func (b *binding) Addrs() (local, peer netip.AddrPort) {
	a := b.addrs.Load()
	return a.local, a.peer
}

// readAddrs follows a bind or a connect, which can fix the local address.
func (b *binding) readAddrs(peer netip.AddrPort) {
	local, scope := b.socket.Local()
	b.addrs.Store(&addrs{netip.AddrPortFrom(b.zone(local.Addr(), scope), local.Port()), peer, scope})
	if b.shared != nil && peer.IsValid() {
		b.shared.Connected(local, peer)
	}
}

func (b *binding) namedIndex() int {
	if link := b.named.Load(); link != nil {
		return link.Index
	}
	return 0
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
