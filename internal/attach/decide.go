//go:build linux

package attach

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/companion"
	"github.com/xdpfab/xdpfab/internal/endpoint"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/sources"
	"github.com/xdpfab/xdpfab/internal/layer"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// state is what an endpoint has on one interface. Those from barred on have rings.
type state uint8

const (
	waiting   state = iota // for traffic that would gain
	blocked                // by an obstacle, or by a try that has failed
	attaching              // nothing is in the way
	barred                 // neither ring may be used
	sending                // the TX ring is used, and the socket receives
	impeded                // both are used, but the endpoint's ordinary traffic cannot take them
	carrying
)

// verdict is a state, and why it is not a better one.
type verdict struct {
	state state
	why   error
	// retryAt is when the verdict changes by itself, or zero.
	retryAt time.Time
}

// facts are all that a slot's state depends on, as they were at one moment.
type facts struct {
	now      time.Time
	opts     *layer.Options
	addrs    *companion.Addrs
	families []netip.Addr // the wildcard of each that the socket carries
	settings *udp.Settings
	groups   bool // the rings may carry the endpoint's groups
	crowded  bool // the process has other sockets on its port
	deaf     bool // after CloseRead
	own      *host.Addresses
	wall     wallFacts
	path     connect.Path // to the peer, if there is one
	pathLink string       // the name of the path's interface

	link         *host.Link
	bond, member *host.Link // nil unless the slot is a member's
	gone         bool
	unfit        error // why the link has no fast path
	resets       error // why it must not be attached to unasked
	unread       error // why its tc settings are unknown
	home         bool  // the endpoint's ordinary traffic goes there
	asked        bool  // the program has asked for rings there
	history
	lease *leaseFacts // nil without rings
}

type leaseFacts struct {
	lost      error // why the program is gone
	harm      error
	displaced bool
	rivalled  bool
	steering  error // the program's failure to take the endpoint's rules
	sources   *sources.Verdicts
	canSend   bool // it has a TX socket
}

// idleAfter is how long an endpoint keeps the rings that it has earned.
const idleAfter = 10 * time.Second

var (
	errKernelOnly = errors.New("Config.Path is PathKernel")
	errQuiet      = fmt.Errorf("the endpoint is a socket until it has %d datagrams a second: set Config.Interface to have the rings at once", busyRate)
	errDisplaced  = errors.New("the interface has no room for more endpoints, and another is busier or has named it: raise Config.Endpoints")
	errSettingUp  = errors.New("the fast path is being set up")
	errDeaf       = errors.New("CloseRead has ended receiving")
	errGroupPeer  = advice.Add(syscall.EOPNOTSUPP, "the peer is a group, and the kernel carries multicast unless Config.SoleMember is set")
	errCrowded    = errors.New("a move to the rings would shift flows among the endpoints that share the port: set Config.Interface on each")
)

// decide is the state machine of a slot. It has no other input, and no effect.
func decide(f *facts) verdict {
	switch {
	case f.opts.KernelOnly:
		return verdict{state: blocked, why: errKernelOnly}
	case f.gone:
		return verdict{state: blocked, why: fmt.Errorf("%s was deleted or moved", f.link.Name)}
	case f.lease != nil:
		return f.withRings()
	}
	if why := cmp.Or(f.addressObstacle(), f.routeObstacle(), f.unfit, f.bar(), f.unasked()); why != nil {
		return verdict{state: blocked, why: why}
	}
	switch {
	case f.deaf:
		return verdict{state: blocked, why: errDeaf}
	case f.failure != nil && f.retryAt.IsZero():
		return verdict{state: blocked, why: f.failure}
	case !f.wanted():
		return verdict{state: waiting, why: errQuiet}
	case f.failure != nil && f.now.Before(f.retryAt) && (isTaken(f.failure) || cmp.Or(f.member, f.link) == f.failedOn):
		return verdict{blocked, f.failure, f.retryAt}
	}
	return verdict{state: attaching, why: cmp.Or(f.failure, errSettingUp)}
}

func (f *facts) wanted() bool { return f.asked || f.now.Sub(f.busyAt) < idleAfter }

func (f *facts) withRings() verdict {
	switch l := f.lease; {
	case l.lost != nil:
		return verdict{state: blocked, why: l.lost}
	case f.unfit != nil:
		return verdict{state: blocked, why: f.unfit}
	case !f.wanted():
		return verdict{state: waiting, why: errQuiet}
	case l.displaced:
		return verdict{state: blocked, why: errDisplaced}
	case !f.asked && f.crowded:
		return verdict{state: blocked, why: errCrowded}
	}
	if why := f.bar(); why != nil {
		return verdict{state: barred, why: why}
	}
	if why := f.receiveObstacle(); why != nil {
		return verdict{state: sending, why: cmp.Or(f.linkObstacle(), why)}
	}
	if f.lease.steering != nil {
		return verdict{impeded, f.lease.steering, f.now.Add(retryInterval)}
	}
	if why := cmp.Or(f.linkObstacle(), f.trafficObstacle()); why != nil {
		return verdict{state: impeded, why: why}
	}
	return verdict{state: carrying}
}

// unasked returns why the endpoint must not attach without having been asked to.
func (f *facts) unasked() error {
	switch {
	case f.asked:
		return nil
	case f.crowded:
		return errCrowded
	}
	return f.resets
}

// addressObstacle returns why the bound address rules out the fast path on the link,
// which may be nil.
func (f *facts) addressObstacle() error {
	switch local := f.addrs.Local.Addr(); {
	case local.IsMulticast() && !f.groups:
		return advice.Add(syscall.EOPNOTSUPP, "the kernel carries multicast: set Config.SoleMember, or use PathAuto or PathKernel")
	case local.IsLoopback() && !f.path.Local:
		return advice.Add(syscall.EOPNOTSUPP, "AF_XDP does not run on loopback addresses: use PathAuto or PathKernel")
	case f.link != nil && f.addrs.Scope != 0 && f.addrs.Scope != f.link.Index:
		return advice.Add(syscall.EINVAL, fmt.Sprintf("the endpoint is bound to %v, and hears nothing on %s: name the zone's interface", local, f.link.Name))
	}
	return nil
}

// routeObstacle keeps a connected endpoint from attaching to a home that is of no use.
func (f *facts) routeObstacle() error {
	if !f.home || !f.addrs.Peer.IsValid() {
		return nil
	}
	return f.offLink()
}

// offLink returns why the path does not lead to one other host through the link.
func (f *facts) offLink() error {
	switch path := &f.path; {
	case path.Err != nil:
		return path.Err
	case path.Local:
		return endpoint.ErrLocalPeer
	case path.Interface != f.link.Index:
		return advice.Add(syscall.ENETUNREACH, fmt.Sprintf("the route to %v leaves through %s, not %s: change Config.Interface or the route",
			path.Peer.Addr(), f.pathLink, f.link.Name))
	case path.Peer.Addr().IsMulticast() && !f.opts.SoleMember:
		return errGroupPeer
	}
	return nil
}

// bar returns why the rings would not give a socket's result.
func (f *facts) bar() error {
	var why string
	switch set := f.settings; {
	case set.Foreign != "":
		why = "the socket has " + set.Foreign + ", which the rings cannot honour"
	case set.Device != 0 && set.Device != f.link.Index:
		why = "the socket is bound to another interface, by SO_BINDTODEVICE"
	case f.unread != nil:
		return advice.New(f.shaping+": FirewallBypass allows the rings without them", syscall.EOPNOTSUPP, f.unread)
	case f.shaping != "":
		why = f.shaping + ", which the rings would bypass: FirewallBypass allows that"
	case f.wall.failure != nil:
		return f.wall.failure
	case f.wall.port != nil && f.wall.port.shut != "" && (f.lease != nil || !f.wall.powerless):
		why = f.wall.port.shut + ", so the kernel has to carry the datagrams: FirewallBypass allows the rings"
	default:
		return nil
	}
	return advice.New(why, syscall.EOPNOTSUPP)
}

// receiveObstacle returns why the program must not steer the endpoint's traffic.
func (f *facts) receiveObstacle() error {
	switch addr := f.addrs.Local.Addr().WithZone(""); {
	case f.deaf:
		return errDeaf
	case f.settings.Unheard != "":
		return fmt.Errorf("the kernel has to receive, as the socket has %s", f.settings.Unheard)
	case f.lease.rivalled && !f.addrs.Peer.IsValid():
		return fmt.Errorf("the kernel has to receive, as another socket shares the port or has lately: see `ss -uap sport = %d`", f.addrs.Local.Port())
	case f.link.SlaveKind != "":
		return fmt.Errorf("%s has become a member of a %s, which AF_XDP would bypass", f.link.Name, f.link.SlaveKind)
	case f.standby():
		return fmt.Errorf("%s is not active in the bond %s: see /proc/net/bonding/%[2]s", f.member.Name, f.bond.Name)
	case addr.IsUnspecified(), addr.IsMulticast(), f.own.Reaches(addr, f.link.Index):
		return f.lease.harm
	case f.own.Has(addr, f.link.Index):
		return fmt.Errorf("the kernel has to receive, as the table local does not plainly route %v to this host: see `ip route show table local %[1]v`, with -6 for IPv6", addr)
	default:
		return fmt.Errorf("no interface has the address %v: see `ip address`", addr)
	}
}

func (f *facts) linkObstacle() error {
	switch {
	case !f.link.Up:
		return fmt.Errorf("%s is down: run `ip link set %s up`", f.link.Name, advice.Quote(f.link.Name))
	case !f.link.Carrier:
		return fmt.Errorf("%s has no carrier: check both ends of the link", f.link.Name)
	case f.member != nil && !f.member.Carrier:
		return fmt.Errorf("%s, a member of %s, has no carrier: check both ends of the link", f.member.Name, f.bond.Name)
	case f.member != nil && !f.member.Member.Healthy:
		return fmt.Errorf("the bond %s finds the link of %s down: see /proc/net/bonding/%[1]s", f.bond.Name, f.member.Name)
	}
	return nil
}

// trafficObstacle returns why rings that work cannot carry the endpoint's ordinary
// traffic both ways.
func (f *facts) trafficObstacle() error {
	if err := f.hashObstacle(); err != nil {
		return err
	}
	peer, from := f.addrs.Peer.Addr(), f.families
	if peer.IsValid() {
		if err := f.offLink(); err != nil {
			return err
		}
		// While the next hop is unknown, nothing reaches the peer by any path.
		if f.path.Direct == 0 && !f.path.Unresolved {
			return fmt.Errorf("the kernel has to send to %v, for IPsec, a broadcast, a bond that is changing, or a route that encapsulates or locks its MTU: see `ip route get %[1]v`", f.path.Peer.Addr())
		}
		from = []netip.Addr{peer}
	}
	for _, source := range from {
		if why := f.lease.sources.Refuses(source); why != "" && !source.IsMulticast() {
			return errors.New(why)
		}
	}
	if !f.lease.canSend {
		return fmt.Errorf("the TX socket on %s was lost with the link, and there is no new one yet: that takes a descriptor and CAP_NET_RAW", f.link.Name)
	}
	return f.wall.obstacle(peer.IsValid())
}

func isTaken(err error) bool { return errors.Is(err, syscall.EBUSY) || errors.Is(err, syscall.EEXIST) }
