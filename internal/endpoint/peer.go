package endpoint

import (
	"context"
	"net"
	"net/netip"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
)

func (s *sender) Connect(ctx context.Context, to netip.AddrPort) error {
	s.q.Lock()
	defer s.q.Unlock()
	s.q.Flush()
	switch {
	case s.closed():
		return net.ErrClosed
	case s.peer.IsValid():
		return advice.Add(syscall.EISCONN, "the endpoint has a peer: open another for a second one")
	case ctx.Err() != nil:
		return ctx.Err()
	}
	peer, err := s.destination(to)
	if err != nil {
		return err
	}
	// After a refusal the router knows the remedy.
	if s.routed || !needsNoRoute(peer.Addr(), netip.Addr{}) || s.socket.Connect(peer, 0) != nil {
		if err := s.connectByRoute(peer); err != nil {
			return err
		}
	}
	_, s.peer = s.Addrs()
	s.shortcut = shortcut{}
	return nil
}

func (s *sender) connectByRoute(peer netip.AddrPort) error {
	switch path := s.lookUp(peer, netip.Addr{}); {
	case path.Err != nil:
		return path.Err
	case path.Local && s.opts.RequireXDP:
		return ErrLocalPeer
	default:
		return s.socket.Connect(peer, path.Scope)
	}
}

func linkLocal(addr netip.Addr) bool { return addr.Is6() && addr.IsLinkLocalUnicast() }

// isPeer compares addr with the connected peer's. A zone may be left out, and
// may give the interface by name or by index.
func (s *sender) isPeer(addr netip.Addr) bool {
	own := s.peer.Addr()
	return addr == own || addr.WithZone("") == own.WithZone("") && s.sameZone(addr, own)
}

func (s *sender) sameZone(addr, own netip.Addr) bool {
	if addr.Zone() == "" || !linkLocal(addr) {
		return true
	}
	scope := s.lookUp(netip.AddrPortFrom(addr, s.peer.Port()), netip.Addr{}).Scope
	return scope == s.lookUp(netip.AddrPortFrom(own, s.peer.Port()), netip.Addr{}).Scope
}

func (s *sender) destination(to netip.AddrPort) (netip.AddrPort, error) {
	addr := to.Addr().Unmap()
	switch {
	case s.peer.IsValid():
		if to == (netip.AddrPort{}) || to.Port() == s.peer.Port() && s.isPeer(addr) {
			return s.peer, nil
		}
		return to, errOtherPeer
	case to == netip.AddrPort{}:
		return to, errNoPeer
	case to.Port() == 0:
		return to, errNoPort
	case !addr.IsValid() || addr.IsUnspecified():
		addr = s.thisHost(addr)
	case !s.socket.Carries(addr):
		return to, ErrFamily
	}
	return netip.AddrPortFrom(addr, to.Port()), nil
}

// thisHost is where the kernel sends a datagram for an unspecified address.
func (s *sender) thisHost(unspecified netip.Addr) netip.Addr {
	loopback4 := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	switch own := s.bound(); {
	case own.Is4() && !own.IsUnspecified() && !own.IsMulticast():
		return own
	case own.Is4(), unspecified.Is4() && s.socket.Carries(loopback4):
		return loopback4
	}
	return netip.IPv6Loopback()
}
