//go:build linux

package carrier

import (
	"context"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/advice"
)

// nextHopWait is how long opening waits for a next hop that may be down.
const nextHopWait = 250 * time.Millisecond

func (s *sender) connect(ctx context.Context, to netip.AddrPort) error {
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
	path := s.lookUp(peer, netip.Addr{})
	switch {
	case path.Err != nil:
		return path.Err
	case path.Local && s.b.opts.RequireXDP:
		return errLocalPeer
	}
	peer = netip.AddrPortFrom(s.b.zone(peer.Addr(), path.Scope), peer.Port())
	if err := s.b.socket.Connect(peer, path.Scope); err != nil {
		return err
	}
	s.peer = peer
	s.b.readAddrs(peer)
	s.table.Reset(s.describe())
	s.direct = noShortcut
	return nil
}

// isPeer compares addr with the connected peer's. A zone may be left out, and
// may give the interface by name or by index.
func (s *sender) isPeer(addr netip.Addr) bool {
	own := s.peer.Addr()
	return addr == own || addr.WithZone("") == own.WithZone("") && s.sameZone(addr, own)
}

func (s *sender) sameZone(addr, own netip.Addr) bool {
	if addr.Zone() == "" || !linkLocal(addr) || s.table == nil {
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
	case !s.b.socket.Carries(addr):
		return to, errFamily
	}
	return netip.AddrPortFrom(addr, to.Port()), nil
}

// thisHost is where the kernel sends a datagram for an unspecified address.
func (s *sender) thisHost(unspecified netip.Addr) netip.Addr {
	bound, _ := s.b.Addrs()
	loopback4 := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	switch own := bound.Addr(); {
	case own.Is4() && !own.IsUnspecified() && !own.IsMulticast():
		return own
	case own.Is4(), unspecified.Is4() && s.b.socket.Carries(loopback4):
		return loopback4
	}
	return netip.IPv6Loopback()
}

// awaitNextHop lets the first datagram take the fast path.
func (s *sender) awaitNextHop(ctx context.Context) {
	unresolved := func(ask bool) bool {
		s.q.Lock()
		defer s.q.Unlock()
		if len(s.rings) == 0 || !s.peer.IsValid() || s.table == nil {
			return false
		}
		path := s.lookUp(s.peer, netip.Addr{})
		if path.Unresolved && ask {
			s.table.Resolve(path)
		}
		return path.Unresolved
	}
	unresolved(true)
	for end := now() + nextHopWait; unresolved(false) && now() < end && ctx.Err() == nil; {
		time.Sleep(retryPause)
	}
}
