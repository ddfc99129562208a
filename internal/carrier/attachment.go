//go:build linux

package carrier

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
)

// attachment is an endpoint's share of the fast path on one interface: its rings
// and its steering rules. The selector's lock guards it.
type attachment struct {
	link     *host.Link
	lease    *fastpath.Lease
	rx       []*source // one for each queue
	steering error     // why the program does not send the endpoint its traffic
	barred   bool      // neither direction may use the rings

	refs     atomic.Int32 // one until release, and one for each ring in use
	released func()
}

func (s *selector) newAttachment(link *host.Link, lease *fastpath.Lease) *attachment {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leases = append(s.leases, lease)
	a := &attachment{link: link, lease: lease, released: func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.pastDrops += lease.Dropped()
		s.leases = slices.DeleteFunc(s.leases, func(l *fastpath.Lease) bool { return l == lease })
	}}
	a.refs.Store(1)
	return a
}

// readRings makes in read the lease's RX rings that it does not read yet.
func (a *attachment) readRings(in *receiver) error {
	for _, rx := range a.lease.RX()[len(a.rx):] {
		s, err := in.addRing(a.link, rx, a.lease.Virtual)
		if err != nil {
			return err
		}
		a.rx = append(a.rx, s)
		a.refs.Add(1)
	}
	return nil
}

// steer gives the XDP program the addresses that the socket would receive on. It
// returns only a failure of the program's.
func (a *attachment) steer(b *binding, own *host.Addresses, gated bool) error {
	link := b.host.Current(a.link)
	local, peer := b.Addrs()
	target := fastpath.Target{MAC: link.MAC, Queues: len(a.rx), Gated: gated, Stamp: b.opts.Timestamps, Shared: b.shared, Peer: peer}
	a.steering = nil
	switch addr := local.Addr().WithZone(""); {
	case link.SlaveKind != "":
		a.steering = fmt.Errorf("%s has become a member of a %s, which AF_XDP would bypass", link.Name, link.SlaveKind)
	case addr.IsUnspecified():
		for _, wildcard := range wildcards(b) {
			target.Locals = append(target.Locals, netip.AddrPortFrom(wildcard, local.Port()))
		}
	case own.Reaches(addr, link.Index):
		target.Locals = []netip.AddrPort{netip.AddrPortFrom(addr, local.Port())}
	case own.Has(addr, link.Index):
		a.steering = fmt.Errorf("the kernel has to receive, as the table local does not plainly route %v to this host: see `ip route show table local %[1]v`, with -6 for IPv6", addr)
	case !addr.IsMulticast():
		a.steering = fmt.Errorf("no interface has the address %v: see `ip address`", addr)
	}
	if a.steering == nil {
		b.addGroups(&target, link.Index)
	}
	if err := a.lease.Steer(target); err != nil {
		a.steering = fmt.Errorf("steer the port on %s: %w: see `xdpfab doctor %s`", link.Name, err, advice.Quote(link.Name))
		return a.steering
	}
	return nil
}

// wildcards returns the unspecified address of each family that the socket carries.
func wildcards(b *binding) (list []netip.Addr) {
	for _, addr := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		if b.socket.Carries(addr) {
			list = append(list, addr)
		}
	}
	return list
}

func (a *attachment) unsteer() { _ = a.lease.Steer(fastpath.Target{}) }

// obstacle says why the rings cannot carry the endpoint's ordinary traffic both
// ways, or returns "". path is the one to the peer, if there is a peer.
func (a *attachment) obstacle(b *binding, out *sender, path *connect.Path, deaf bool) string {
	link := b.host.Current(a.link)
	_, peer := b.Addrs()
	switch {
	case link.Life.Ended.Load():
		return errGone(link).Error()
	case a.lease.Detached():
		return cmp.Or(a.lease.Eviction(), errDetached(link)).Error()
	case !link.Up:
		return fmt.Sprintf("%s is down: run `ip link set %s up`", link.Name, advice.Quote(link.Name))
	case !link.Carrier:
		return link.Name + " has no carrier: check both ends of the link"
	case deaf:
		return "CloseRead has ended receiving"
	case a.steering != nil:
		return a.steering.Error()
	}
	var why string
	switch {
	case peer.Addr().IsMulticast():
		why = routeObstacle(b, link, path)
	case peer.IsValid():
		why = cmp.Or(routeObstacle(b, link, path), a.lease.Sources().Refuses(peer.Addr()))
	default:
		for _, family := range wildcards(b) {
			why = cmp.Or(why, a.lease.Sources().Refuses(family))
		}
	}
	if why == "" && !out.ringOpen(link) {
		return "the TX socket on " + link.Name + " was lost with the link, and there is no new one yet: that takes a descriptor and CAP_NET_RAW"
	}
	return why
}

func routeObstacle(b *binding, link *host.Link, path *connect.Path) string {
	if err := offLink(b, link, path); err != nil {
		return err.Error()
	}
	// While the next hop is unknown, nothing reaches the peer by any path.
	if path.Direct == 0 && !path.Unresolved {
		return fmt.Sprintf("the kernel has to send to %v, for IPsec, a broadcast, or a route that encapsulates or locks its MTU: see `ip route get %[1]v`", path.Peer.Addr())
	}
	return ""
}

// retireRings ends the reading of some of a.rx. With keep, what they hold is read
// later all the same.
func (a *attachment) retireRings(in *receiver, rx []*source, keep bool) {
	for _, s := range rx {
		in.retire(s, keep, func() { a.unref() })
	}
}

// release frees the rings once no loan has one. If that is now, it returns what
// Lease.Release does.
func (a *attachment) release(in *receiver, keep bool) <-chan struct{} {
	a.retireRings(in, a.rx, keep)
	return a.unref()
}

func (a *attachment) unref() <-chan struct{} {
	if a.refs.Add(-1) > 0 {
		return nil
	}
	defer a.released()
	return a.lease.Release()
}
