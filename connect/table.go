//go:build linux

package connect

import (
	"context"
	"net/netip"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/notify"
	"github.com/xdpfab/xdpfab/internal/packet"
)

// crowd is the number of paths from which peers share them. That has the host list
// its tables, which a client with a few peers is spared.
const crowd = 32

// Config describes the socket whose routes a Table holds.
type Config struct {
	Local netip.AddrPort // its address may be unspecified
	// Scope is the index of the interface in Local's zone, which may have been renamed.
	// With 0 it is found by the zone's name.
	Scope int
	// Interface is the index for multicast, for limited broadcast and for
	// link-local addresses without a zone. It may be 0.
	Interface int
	// Device is the index of the interface that the socket is bound to, or 0.
	Device int
	Mark   uint32
	TOS    uint8
	// Priority is the socket's SO_PRIORITY, which a VLAN maps to its priority bits.
	Priority uint32
	// TTL4 and TTL6 are used where the route has no hop limit of its own, and
	// with FixedTTL everywhere. One that is 0 follows the route and the host's
	// settings, as on a socket where it was never set.
	TTL4, TTL6 uint8
	FixedTTL   bool
	// FlowLabels gives each IPv6 flow a label that stays the same. It is another
	// than the kernel's, whose hash is secret: see Path.Label.
	FlowLabels bool
	// Label, unless it is 0, is the kernel's for the socket's only flow, and then the
	// frames' too. Without it, KeepLabels gives paths their Label though they are not Direct.
	Label      uint32
	KeepLabels bool
	// Groups makes paths to multicast groups Direct. This host then gets no copy.
	// Their frames have GroupTTL4 or GroupTTL6; with 0, which keeps a datagram
	// within the host, they are not Direct.
	Groups               bool
	GroupTTL4, GroupTTL6 uint8
}

// Table is a bounded cache of paths. Peers behind one route and one gateway share
// an entry, so their number does not matter. It has one user at a time.
type Table struct {
	cfg     Config
	host    *host.Host
	fast    map[int]map[int]int // the longest frame, by each interface with the fast path and its member, or 0
	closed  bool
	ownZone int // the interface of cfg.Local's zone, which a new name does not change

	cache    cache
	last     *Path
	variants map[Override]*Table

	// What follows holds for one epoch of the host.
	epoch    notify.Watch
	ports    host.PortRules
	settings host.Settings
	zones    map[string]int
	kinds    map[netip.Addr]uint8  // of source addresses
	spread   map[netip.Prefix]bool // blocks with several next hops
	bonds    map[int]outlets
}

// Open returns a Table for the network namespace of the calling thread.
func Open(cfg Config) (*Table, error) {
	h, err := host.Open(context.Background())
	if err != nil {
		return nil, err
	}
	t := &Table{host: h, fast: map[int]map[int]int{}}
	t.Reset(cfg)
	return t, nil
}

// Reset forgets every path, for a socket whose description has changed. The
// fast path stays.
func (t *Table) Reset(cfg Config) {
	zone, oldZone := cfg.Local.Addr().Zone(), t.cfg.Local.Addr().Zone()
	known := cfg.Scope
	if known == 0 && zone == oldZone {
		known = t.ownZone
	}
	*t = Table{
		cfg: cfg, host: t.host, fast: t.fast, closed: t.closed,
		last: new(Path), spread: map[netip.Prefix]bool{}, zones: map[string]int{}, kinds: map[netip.Addr]uint8{},
		bonds: map[int]outlets{},
	}
	if zone != "" {
		link, err := t.host.Link(known) // which may have a new name
		if err != nil {
			link, err = t.host.LinkByName(zone)
		}
		if err == nil {
			t.ownZone = link.Index
		}
	}
	t.newEpoch()
}

// Close releases the table's netlink sockets. Paths then have the error
// [os.ErrClosed], and another Close does nothing.
func (t *Table) Close() {
	if !t.closed {
		t.closed = true
		t.forgetRoutes()
		t.host.Close()
	}
}

// SetFastPath makes paths through the interface with this index Direct, for
// frames of up to maxFrame bytes, and those through any other not. Index 0 ends that.
func (t *Table) SetFastPath(index, maxFrame int) {
	clear(t.fast)
	t.AddFastPath(index, maxFrame)
}

// AddFastPath is SetFastPath that leaves other interfaces as they are. A maxFrame
// of 0 ends it for this one.
func (t *Table) AddFastPath(index, maxFrame int) { t.AddMember(index, 0, maxFrame) }

// AddMember is AddFastPath for the flows that one member of a bond would send. index is
// the bond's, or that of a VLAN on it.
func (t *Table) AddMember(index, member, maxFrame int) {
	if t.fast[index] == nil {
		t.fast[index] = map[int]int{}
	}
	t.fast[index][member] = maxFrame
	if index == 0 || maxFrame <= 0 {
		delete(t.fast[index], member)
	}
	if len(t.fast[index]) == 0 {
		delete(t.fast, index)
	}
	t.forgetRoutes()
}

// forgetRoutes makes every path stale, and leaves the host's other tables alone.
func (t *Table) forgetRoutes() {
	for _, p := range t.cache.clock {
		p.settled, p.route = false, notify.Watch{}
	}
	t.variants = nil
	clear(t.bonds)
}

// Lookup returns the path to peer from local, which may be zero. Neither is
// IPv4-mapped. The Path is valid until the next Lookup.
func (t *Table) Lookup(peer netip.AddrPort, local netip.Addr) *Path {
	p := t.last
	if p.Current() && p.Aim(peer, local) {
		return p
	}
	p = t.cache.find(packet.AddrOf(peer.Addr()), peer, local, t.ports.Alike(peer.Port()).First)
	if p == nil || !p.Current() {
		p = t.renew(p, peer, local)
	}
	t.last = p
	if p.Peer != peer {
		p.Aim(peer, local)
	}
	return p
}

func (t *Table) newEpoch() {
	t.epoch = notify.NewWatch(&t.host.Epoch)
	t.ports = t.host.Rules().Ports
	if !t.closed {
		t.settings = t.host.Settings()
	}
	clear(t.zones)
	t.zones[t.cfg.Local.Addr().Zone()] = t.ownZone
	clear(t.kinds)
	clear(t.spread)
	clear(t.bonds)
}
