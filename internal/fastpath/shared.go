package fastpath

import (
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host"
)

// SharedSocket is the kernel socket of an endpoint with SO_REUSEPORT. The sockets of
// a process that share a port are steered together: listeners on one address deal
// the queues among themselves, and a more specific socket comes first, also if it
// has no rings.
type SharedSocket struct {
	key    portKey
	sharer Sharer

	// steered guards the rest.
	bound, local, peer netip.AddrPort // bound names its group, and is zero without one
	members            []member
}

// member is a socket's lease on one interface.
type member struct {
	lease  *Lease
	rules  []bpf.Rule
	queues int // how many of its RX sockets are read
	socket *SharedSocket
}

type portKey struct {
	host *host.Host
	port uint16
}

type sharedPort struct {
	// groups has the sockets of each bound address, in the kernel's order.
	groups  map[netip.AddrPort][]*SharedSocket
	claims  claims
	choices map[netip.AddrPort][]unix.SockFilter
}

// bindOrder keeps the binds and closes on one port from overlapping, as the kernel
// numbers the sockets of a group by their order. A close can wait for the kernel, so
// other ports mostly have other locks.
var bindOrder [251]sync.Mutex

// Sharer describes a socket to Share.
type Sharer struct {
	Host *host.Host
	Port uint16 // 0 for one that the kernel chooses, or that is bound already
	// Bind returns the socket's address.
	Bind func() (netip.AddrPort, error)
	// Choose gives the socket's reuseport group a program, or with nil takes it away.
	Choose func([]unix.SockFilter)
	// Listens is set for a socket without a peer that may get rings, and Obeys if
	// those then keep to the firewall.
	Listens, Obeys bool
}

var errMixedFirewall = advice.Add(unix.EINVAL, "the listeners on one address share a steering rule: give them all the same Config.Path and Firewall")

// Share binds a socket. After an error the caller closes it, if there is one.
func Share(sharer Sharer) (*SharedSocket, error) {
	order := &bindOrder[int(sharer.Port)%len(bindOrder)]
	order.Lock()
	defer order.Unlock()
	bound, err := sharer.Bind()
	if err != nil {
		return nil, err
	}
	steered.Lock()
	defer steered.Unlock()
	s := &SharedSocket{key: portKey{sharer.Host, bound.Port()}, sharer: sharer, bound: bound, local: bound}
	p := steered.ports[s.key]
	if p == nil {
		p = &sharedPort{groups: map[netip.AddrPort][]*SharedSocket{}, choices: map[netip.AddrPort][]unix.SockFilter{}}
		steered.ports[s.key] = p
	}
	if sharer.Listens && slices.ContainsFunc(p.groups[bound], func(other *SharedSocket) bool {
		return other.sharer.Listens && !other.peer.IsValid() && other.sharer.Obeys != sharer.Obeys
	}) {
		return nil, errMixedFirewall
	}
	p.groups[bound] = append(p.groups[bound], s)
	_ = p.reconcile() // what is not steered reaches the sockets
	return s, nil
}

// Connected follows a connect.
func (s *SharedSocket) Connected(local, peer netip.AddrPort) {
	steered.Lock()
	defer steered.Unlock()
	p := steered.ports[s.key]
	if s.bound.Addr().IsUnspecified() {
		// Getting an address has taken the socket out of the kernel's group.
		p.ungroup(s)
	}
	s.local, s.peer = local, peer
	_ = p.reconcile()
}

// Leave calls detach, which takes the socket out of the kernel's group unless it fails.
func (s *SharedSocket) Leave(detach func() error) {
	order := &bindOrder[int(s.key.port)%len(bindOrder)]
	order.Lock()
	defer order.Unlock()
	if detach() != nil {
		return
	}
	steered.Lock()
	defer steered.Unlock()
	p := steered.ports[s.key]
	p.ungroup(s)
	_ = p.reconcile()
}

// Alone reports whether the process has no other socket on the port.
func (s *SharedSocket) Alone() bool {
	steered.Lock()
	defer steered.Unlock()
	n := 0
	for _, group := range steered.ports[s.key].groups {
		n += len(group)
	}
	return n == 1
}

// Close calls closeSocket. No lease is steered for the socket any more.
func (s *SharedSocket) Close(closeSocket func()) {
	order := &bindOrder[int(s.key.port)%len(bindOrder)]
	order.Lock()
	defer order.Unlock()
	steered.Lock()
	p := steered.ports[s.key]
	p.remove(s)
	_ = p.reconcile()
	if len(p.groups) == 0 {
		delete(steered.ports, s.key)
	}
	steered.Unlock()
	closeSocket()
}

func (p *sharedPort) ungroup(s *SharedSocket) {
	p.remove(s)
	s.bound = netip.AddrPort{}
	p.groups[s.bound] = append(p.groups[s.bound], s)
}

// remove moves the group's last socket into the gap, as the kernel does.
func (p *sharedPort) remove(s *SharedSocket) {
	group := p.groups[s.bound]
	group[slices.Index(group, s)] = group[len(group)-1]
	p.groups[s.bound] = group[:len(group)-1]
	if len(group) == 1 {
		delete(p.groups, s.bound)
		delete(p.choices, s.bound)
	}
}

// steer replaces the rules that the socket wants for one of its leases.
func (s *SharedSocket) steer(m member) error {
	steered.Lock()
	defer steered.Unlock()
	i := slices.IndexFunc(s.members, func(old member) bool { return old.lease == m.lease })
	if i >= 0 {
		s.members = slices.Delete(s.members, i, i+1)
	}
	m.socket = s
	if len(m.rules) > 0 {
		s.members = append(s.members, m)
	} else if i < 0 {
		return nil
	}
	return steered.ports[s.key].reconcile()
}
