//go:build linux

package carrier

import (
	"cmp"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host"
)

var (
	errLocalPeer = advice.Add(syscall.EOPNOTSUPP, "the peer is this host, which AF_XDP cannot reach: use PathAuto or PathKernel")
	errGroupPeer = advice.Add(syscall.EOPNOTSUPP, "the peer is a group, and the kernel carries multicast unless Config.SoleMember is set")
)

// chooseHome finds the interface of the endpoint's ordinary traffic: that of
// Options.Interface, else of the route to the peer, else of the bound address.
// With RequireXDP the first choice stands.
func (s *selector) chooseHome() {
	var link *host.Link
	if s.home != nil && (s.b.named.Load() != nil || s.b.opts.RequireXDP && !s.home.gone) {
		if s.home.held != nil || s.home.gone {
			return
		}
		link = s.home.link
	}
	link, obstacle := s.findHome(link)
	s.update(func() {
		if link == nil && s.home != nil && s.home.gone {
			return // its loss is the better reason
		}
		if s.obstacle = obstacle; link == nil {
			return
		}
		if s.home = s.candidateOn(link); s.home == nil {
			s.home = &candidate{link: link}
			s.candidates = append(s.candidates, s.home)
		}
	})
}

// findHome also returns why the fast path is of no use there. fixed may be nil.
func (s *selector) findHome(fixed *host.Link) (*host.Link, error) {
	local, peer := s.b.Addrs()
	link, addr := fixed, local.Addr()
	switch {
	case peer.IsValid():
		path := s.out.route(peer)
		if path.Err != nil {
			return link, path.Err
		}
		if link == nil {
			link, _ = s.b.host.Link(path.Interface)
		}
		if link == nil {
			return nil, advice.Add(syscall.ENODEV, "the route's interface is gone")
		}
		return link, cmp.Or(offLink(s.b, link, &path), s.addressObstacle(link))
	case link == nil:
		link = s.owner(addr)
	}
	switch err := s.addressObstacle(link); {
	case err != nil || link != nil:
		return link, err
	case addr.IsUnspecified():
		return nil, advice.Add(syscall.EINVAL, "a wildcard address names no interface to attach to: set Config.Interface, call Attach, or listen on one address")
	}
	return nil, advice.Add(syscall.EINVAL, fmt.Sprintf("no interface has the address %v: set Config.Interface", addr))
}

// offLink returns why path does not lead to one other host through link.
func offLink(b *binding, link *host.Link, path *connect.Path) error {
	switch {
	case path.Err != nil:
		return path.Err
	case path.Local:
		return errLocalPeer
	case path.Interface != link.Index:
		return advice.Add(syscall.ENETUNREACH, fmt.Sprintf("the route to %v leaves through %s, not %s: change Config.Interface or the route",
			path.Peer.Addr(), b.host.LinkName(path.Interface), link.Name))
	case path.Peer.Addr().IsMulticast() && !b.opts.SoleMember:
		return errGroupPeer
	}
	return nil
}

// addressObstacle returns why the bound address rules out the fast path on link,
// which may be nil.
func (s *selector) addressObstacle(link *host.Link) error {
	switch a := s.b.addrs.Load(); {
	case a.local.Addr().IsMulticast() && !s.b.onRings():
		return advice.Add(syscall.EOPNOTSUPP, "the kernel carries multicast: set Config.SoleMember, or use PathAuto or PathKernel")
	case a.local.Addr().IsLoopback():
		return advice.Add(syscall.EOPNOTSUPP, "AF_XDP does not run on loopback addresses: use PathAuto or PathKernel")
	case link != nil && a.scope != 0 && a.scope != link.Index:
		return advice.Add(syscall.EINVAL, fmt.Sprintf("the endpoint is bound to %v, and hears nothing on %s: name the zone's interface", a.local.Addr(), link.Name))
	}
	return nil
}

// owner returns the interface that has addr, or nil. Of several it prefers the home.
func (s *selector) owner(addr netip.Addr) (link *host.Link) {
	indexes := s.own.Links[addr]
	if only := cmp.Or(s.b.addrs.Load().scope, s.out.settings.Load().Device); only != 0 {
		indexes = []int{only}
	}
	for _, index := range indexes {
		if link == nil || s.home != nil && s.home.link.Index == index {
			link, _ = s.b.host.Link(index)
		}
	}
	return link
}
