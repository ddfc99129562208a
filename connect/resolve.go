//go:build linux

package connect

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/notify"
	"github.com/xdpfab/xdpfab/internal/packet"
)

const maxAddrsPerEpoch = 1024 // a local route can make any number of addresses ours

var limitedBroadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// Resolve makes the kernel look for the next hop of an Unresolved path, which
// sending through a kernel socket would do too. It does not wait, and it needs
// CAP_NET_ADMIN.
func (t *Table) Resolve(p *Path) { t.host.Resolve(p.Interface, p.NextHop) }

// unchanging is the watch of a path that needs no neighbour.
var unchanging = notify.NewWatch(new(atomic.Uint64))

// renew returns a path that is up to date. p is the cached one, or nil.
func (t *Table) renew(p *Path, peer netip.AddrPort, local netip.Addr) *Path {
	if t.closed {
		return &Path{Peer: peer, Err: os.ErrClosed}
	}
	if !peer.IsValid() {
		return &Path{Err: advice.Add(unix.EINVAL, "the peer has no address: pass one")}
	}
	if p != nil && p.settled && t.stillHolds(p) {
		return p
	}
	// Bad news is acted on only once every event so far is in: a send right
	// after a link came up must not fail.
	t.host.Sync()
	switch {
	case p == nil:
		p = t.cache.spare()
	case !p.NoCarrier && t.stillHolds(p):
		return p
	default:
		t.cache.remove(p)
	}
	if !t.epoch.Holds() {
		t.newEpoch()
	}
	dst := peer.Addr().WithZone("")
	*p = Path{Peer: peer, Interface: p.Interface, route: t.epoch, neighbour: unchanging, reach: reach{
		used: p.used, local: local, peers: netip.PrefixFrom(dst, dst.BitLen()), ports: portRange(t.ports.Alike(peer.Port())),
	}}
	p.Err = t.find(p, peer)
	p.settled = p.Err == nil && !p.NoCarrier && !p.Unresolved
	t.cache.add(p)
	return p
}

func (t *Table) stillHolds(p *Path) bool {
	return t.host.Extend(&p.route, p.peers) && p.neighbour.Holds()
}

func (t *Table) find(p *Path, peer netip.AddrPort) (err error) {
	dst := peer.Addr().WithZone("")
	if p.Scope, err = t.scope(peer.Addr()); err != nil {
		return err
	}
	if p.Source, err = t.source(p.local, dst, p.Scope); err != nil {
		return err
	}
	src := p.Source
	if bound := t.cfg.Local.Addr(); !src.IsValid() && !bound.IsUnspecified() && !t.shared(bound, p.Scope) {
		src = bound.WithZone("")
	}
	if p.Scope != 0 {
		p.Source = src // the control message with the one overrides the other too
	}
	flow := host.Flow{
		Src: netip.AddrPortFrom(src, t.cfg.Local.Port()), Dst: netip.AddrPortFrom(dst, peer.Port()),
		Link: cmp.Or(p.Scope, t.cfg.Device), Mark: t.cfg.Mark, TOS: t.cfg.TOS,
	}
	route, err := t.host.Route(flow)
	var link *host.Link
	if err == nil {
		link, err = t.host.Link(route.Link)
	}
	if err != nil {
		return t.explain(err, dst, p)
	}
	p.Interface = link.Index
	p.Local = route.Kind == unix.RTN_LOCAL
	p.NoCarrier = !link.Carrier || t.outletsOf(link).noCarrier
	if dst.Is4() {
		p.MaxPayload = min(cmp.Or(route.MTU, link.MTU), link.MTU, 65535) - 28
	} else {
		p.MaxPayload = min(cmp.Or(route.MTU, link.MTU6), link.MTU, 65535+40) - 48
	}
	if t.cfg.KeepLabels && route.Kind == unix.RTN_UNICAST {
		p.labels = t.labeller(route.Src)
	}
	if t.setReach(p, flow, route, link) {
		t.makeDirect(p, flow, route, link)
	}
	return nil
}

// makeDirect finds the next hop, and formats the header unless the kernel has to send.
func (t *Table) makeDirect(p *Path, flow host.Flow, route host.Route, link *host.Link) {
	dst := flow.Dst.Addr()
	var mac [6]byte
	ttl := t.ttl(route, link)
	switch {
	case p.NoCarrier || !link.Ethernet:
		return
	case dst.IsMulticast():
		mac, ttl = groupMAC(dst), t.groupTTL(dst)
		if ttl == 0 || route.NextHop != dst {
			return
		}
	case route.Kind == unix.RTN_UNICAST:
		var known bool
		mac, known, p.neighbour = t.host.Neighbour(link.Index, route.NextHop)
		p.NextHop, p.Unresolved = route.NextHop, !known
	default:
		return
	}
	out := t.outletsOf(link)
	if p.Unresolved || out.maxFrame == 0 || route.Special || t.host.Protected(dst) ||
		!route.Src.IsValid() || t.kind(route.Src, link.Index) != unix.RTN_LOCAL {
		return
	}
	p.Direct = out.maxFrame
	headers := packet.Flow{
		SrcMAC: link.MAC, DstMAC: mac, VLAN: link.Tag(t.cfg.Priority), TOS: t.cfg.TOS, TTL: ttl,
		Src: netip.AddrPortFrom(route.Src, t.cfg.Local.Port()), Dst: flow.Dst, Invites: link.Kind == "veth",
	}
	t.format(p, headers)
	out.chooseMember(p, headers)
	p.Fits = max(0, min(p.MaxPayload, p.Direct-p.HeaderLen())+1)
}

// scope returns the interface that addr is tied to, or 0 if the route decides.
func (t *Table) scope(addr netip.Addr) (int, error) {
	linkLocal := addr.Is6() && addr.IsLinkLocalUnicast()
	if !linkLocal && !addr.IsMulticast() && addr != limitedBroadcast {
		return 0, nil
	}
	zone := cmp.Or(addr.Zone(), t.cfg.Local.Addr().Zone())
	if zone == "" {
		if linkLocal && t.cfg.Interface == 0 {
			return 0, fmt.Errorf("%w: %v is link-local: add a zone, as in %[2]v%%eth0, or set Config.Interface", unix.EINVAL, addr)
		}
		return t.cfg.Interface, nil
	}
	if t.zones[zone] == 0 {
		link, err := t.host.LinkByName(zone)
		if err != nil {
			return 0, err
		}
		t.zones[zone] = link.Index
	}
	return t.zones[zone], nil
}

// source checks the address that a caller wants to send from.
func (t *Table) source(local, dst netip.Addr, scope int) (netip.Addr, error) {
	if local.Zone() != "" {
		scope, _ = t.scope(local)
	}
	switch {
	case !local.IsValid() || local.IsUnspecified() || local == t.cfg.Local.Addr() || t.shared(local, scope):
		return netip.Addr{}, nil
	case local.Is4() != dst.Is4() || t.kind(local, scope) != unix.RTN_LOCAL:
		return local, fmt.Errorf("%w: cannot send to %v from %v: use an address of this host, of the same family", unix.EADDRNOTAVAIL, dst, local)
	}
	return local.WithZone(""), nil
}

// shared reports whether addr can be received on but not sent from.
func (t *Table) shared(addr netip.Addr, scope int) bool {
	kind := t.kind(addr, scope)
	return addr.IsMulticast() || addr == limitedBroadcast || kind == unix.RTN_BROADCAST || kind == unix.RTN_ANYCAST
}

func (t *Table) kind(addr netip.Addr, scope int) uint8 {
	kind, cached := t.kinds[addr]
	if !cached {
		flow := host.Flow{Dst: netip.AddrPortFrom(addr.WithZone(""), 0)}
		if addr.Is6() && addr.IsLinkLocalUnicast() {
			flow.Link = scope
		}
		route, _ := t.host.Route(flow)
		kind = route.Kind
		if len(t.kinds) < maxAddrsPerEpoch {
			t.kinds[addr] = kind
		}
	}
	return kind
}

// explain names a link that is down, as that is what took its routes away.
func (t *Table) explain(err error, dst netip.Addr, p *Path) error {
	for _, index := range slices.AppendSeq([]int{p.Scope, p.Interface, t.cfg.Interface}, maps.Keys(t.fast)) {
		if index == 0 {
			continue
		}
		if link, _ := t.host.Link(index); link != nil && !link.Up {
			return fmt.Errorf("%w, as %s's %w: run `ip link set %s up`", err, advice.Printable(link.Name), unix.ENETDOWN, advice.Quote(link.Name))
		}
	}
	if errors.Is(err, unix.ENETUNREACH) {
		return fmt.Errorf("%w: add a route to %v", err, dst)
	}
	return fmt.Errorf("%w: see what `ip route get %v` says", err, dst)
}
