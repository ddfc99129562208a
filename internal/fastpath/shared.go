package fastpath

import (
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/host"
)

// SharedSocket is the kernel socket of an endpoint with SO_REUSEPORT. The sockets of
// a process that share a port are steered together: listeners on one address deal
// the queues among themselves, and a more specific socket comes first, also if it
// has no rings.
type SharedSocket struct {
	key portKey
	// choose gives the socket's reuseport group a program, or with nil takes it away.
	choose func([]unix.SockFilter)

	// sharedPorts guards the rest.
	bound, local, peer netip.AddrPort // local is what a connect has made of bound
	members            []member
}

// member is a socket's lease on one interface.
type member struct {
	lease  *Lease
	rules  []bpf.Rule
	fds    []int // of the RX sockets that are read
	socket *SharedSocket
}

type portKey struct {
	host *host.Host
	port uint16
}

type sharedPort struct {
	// groups has the sockets of each bound address, in the kernel's order.
	groups    map[netip.AddrPort][]*SharedSocket
	installed map[ruleKey]bpf.Rule
	choices   map[netip.AddrPort][]unix.SockFilter
}

type ruleKey struct {
	device      *device
	vlan        uint16
	local, peer netip.AddrPort
}

var sharedPorts = struct {
	sync.Mutex
	open map[portKey]*sharedPort
}{open: map[portKey]*sharedPort{}}

// Share calls bind, which returns the socket's address. The kernel numbers the
// sockets of a group in the order of their binding, so no two calls overlap.
func Share(h *host.Host, bind func() (netip.AddrPort, error), choose func([]unix.SockFilter)) (*SharedSocket, error) {
	sharedPorts.Lock()
	defer sharedPorts.Unlock()
	bound, err := bind()
	if err != nil {
		return nil, err
	}
	s := &SharedSocket{key: portKey{h, bound.Port()}, choose: choose, bound: bound, local: bound}
	p := sharedPorts.open[s.key]
	if p == nil {
		p = &sharedPort{groups: map[netip.AddrPort][]*SharedSocket{}, installed: map[ruleKey]bpf.Rule{}, choices: map[netip.AddrPort][]unix.SockFilter{}}
		sharedPorts.open[s.key] = p
	}
	p.groups[bound] = append(p.groups[bound], s)
	_ = p.reconcile() // what is not steered reaches the sockets
	return s, nil
}

// Connected follows a connect.
func (s *SharedSocket) Connected(local, peer netip.AddrPort) {
	sharedPorts.Lock()
	defer sharedPorts.Unlock()
	s.local, s.peer = local, peer
	_ = sharedPorts.open[s.key].reconcile()
}

// Close calls closeSocket. No lease is steered for the socket any more.
func (s *SharedSocket) Close(closeSocket func()) {
	sharedPorts.Lock()
	defer sharedPorts.Unlock()
	closeSocket()
	// The kernel moves its last socket into the gap.
	p := sharedPorts.open[s.key]
	group := p.groups[s.bound]
	group[slices.Index(group, s)] = group[len(group)-1]
	if p.groups[s.bound] = group[:len(group)-1]; len(group) == 1 {
		delete(p.groups, s.bound)
		delete(p.choices, s.bound)
	}
	if _ = p.reconcile(); len(p.groups) == 0 {
		delete(sharedPorts.open, s.key)
	}
}

// steer replaces the rules that the socket wants for one of its leases.
func (s *SharedSocket) steer(m member) error {
	sharedPorts.Lock()
	defer sharedPorts.Unlock()
	i := slices.IndexFunc(s.members, func(old member) bool { return old.lease == m.lease })
	if i >= 0 {
		s.members = slices.Delete(s.members, i, i+1)
	}
	if m.socket = s; len(m.rules) > 0 {
		s.members = append(s.members, m)
	} else if i < 0 {
		return nil
	}
	return sharedPorts.open[s.key].reconcile()
}
