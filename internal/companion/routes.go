//go:build linux

package companion

import (
	"net/netip"
	"slices"
	"time"

	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/endpoint"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/notify"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// hostRetry separates tries to read a host that could not be read.
const hostRetry = time.Second

// Routes is the endpoint.Router of a Socket. It has no table before its first Lookup,
// and where the host cannot be read it guesses.
type Routes struct {
	socket   *Socket
	host     *host.Host
	table    *connect.Table
	failure  error // of the last try to make it
	retryAt  time.Time
	hadRings bool
	// The table was made for these.
	addrs    *Addrs
	settings *udp.Settings
	label    uint32

	epoch            notify.Watch
	looked, lastLink int           // of the last Lookup, and of the last call of watch
	links            []watchedLink // that paths have named
}

type watchedLink struct {
	index int
	life  *host.Life
	seen  uint64 // outages
}

// Routes returns a router for the socket.
func (s *Socket) Routes() Routes { return Routes{socket: s} }

func (r *Routes) Lookup(peer netip.AddrPort, local netip.Addr) *connect.Path {
	if !r.ready() {
		return r.guess(peer, local)
	}
	path := r.table.Lookup(peer, local)
	r.looked = path.Interface
	if s := r.socket; r.hadRings && !s.labels.Load() && path.Label() != 0 {
		s.labels.Store(true)
	}
	if path.Err != nil && (r.settings.OwnRoutes || r.settings.OwnGroupRoutes && peer.Addr().IsMulticast() && path.Scope == 0) {
		return r.guess(peer, local)
	}
	return path
}

// LookupControlled implements endpoint.ControlRouter.
func (r *Routes) LookupControlled(peer netip.AddrPort, c *cmsg.Control) *connect.Path {
	if !r.ready() {
		return r.guess(peer, c.Local)
	}
	o := connect.Override{TOS: r.settings.TOS, TTL: c.TTL, Priority: r.settings.Priority, Device: c.Index}
	if c.HasClass {
		o.TOS = c.Class
	}
	if c.HasClass && peer.Addr().Is4() {
		o.Priority = [...]uint32{0, 2, 6, 4}[c.Class>>3&3] // the kernel's ip_tos2prio
	}
	// The kernel is left to weigh two interfaces, and an IPv4 PKTINFO that has no source
	// against the bound address.
	bound := r.addrs.Local.Addr()
	unbinds := bound.Is4() && !bound.IsUnspecified() && !c.Local.IsValid()
	if c.Index != 0 && (unbinds || r.settings.Device != 0 || r.addrs.Scope != 0 || peer.Addr().Zone() != "") {
		return r.guess(peer, c.Local)
	}
	path := r.table.Variant(o).Lookup(peer, c.Local)
	r.looked = path.Interface
	return path
}

// ready reports whether there is a table, which it makes true to the socket.
func (r *Routes) ready() bool {
	if r.table == nil && !r.open() {
		return false
	}
	if s := r.socket; r.addrs != s.Where() || r.settings != s.Settings() || r.label != s.Label() {
		r.table.Reset(r.describe())
	}
	return true
}

func (r *Routes) open() bool {
	if time.Now().Before(r.retryAt) {
		return false
	}
	h, err := r.socket.HostSoon()
	if err == nil {
		err = h.Do(func() (err error) {
			r.table, err = connect.Open(r.describe())
			return err
		})
	}
	if err != nil {
		r.failure, r.retryAt = err, time.Now().Add(hostRetry)
		return false
	}
	r.host, r.epoch = h, notify.NewWatch(&h.Epoch)
	h.Sync()
	r.socket.ReadErrors(true) // one of them changes a path's MTU
	return true
}

func (r *Routes) describe() connect.Config {
	s := r.socket
	r.addrs, r.settings = s.Where(), s.Settings()
	r.label = s.Label()
	set := r.settings
	return connect.Config{
		Local: r.addrs.Local, Scope: r.addrs.Scope, Interface: s.namedIndex(), Device: set.Device, Mark: set.Mark, TOS: set.TOS,
		Priority: set.Priority,
		TTL4:     set.TTL4, TTL6: set.TTL6, FixedTTL: true, FlowLabels: set.FlowLabels,
		Label: r.label, KeepLabels: r.hadRings,
		Groups: s.opts.SoleMember, GroupTTL4: set.GroupTTL4, GroupTTL6: set.GroupTTL6,
	}
}

func (r *Routes) guess(peer netip.AddrPort, local netip.Addr) *connect.Path {
	path := endpoint.GuessPath(peer, local, r.socket.PathMTU())
	path.Scope, path.Err = r.socket.scope(peer.Addr().Zone())
	return path
}

// SetFastPath is connect.Table.AddMember. It fails if there is no table.
func (r *Routes) SetFastPath(link, member, maxFrame int) error {
	if r.table == nil && !r.open() {
		return r.failure
	}
	if !r.hadRings {
		r.hadRings = true
		r.table.Reset(r.describe())
	}
	r.table.AddMember(link, member, maxFrame)
	r.watch(member) // whose outages are not the bond's
	return nil
}

// Close follows the last use.
func (r *Routes) Close() {
	if r.table != nil {
		r.table.Close()
	}
}

func (r *Routes) watch(index int) {
	if index != 0 && !slices.ContainsFunc(r.links, func(l watchedLink) bool { return l.index == index }) {
		link, err := r.host.Link(index)
		if err != nil {
			return
		}
		r.links = append(r.links, watchedLink{index, link.Life, link.Life.Outages.Load()})
	}
	r.lastLink = index
}

func (r *Routes) Outages(fn func(link int)) {
	if r.table == nil {
		return
	}
	if !r.epoch.Holds() {
		r.noteOutages(fn)
	}
	if r.looked != r.lastLink { // only now, as it may have the index of one that has ended
		r.watch(r.looked)
	}
}

func (r *Routes) noteOutages(fn func(link int)) {
	r.epoch = notify.NewWatch(&r.host.Epoch)
	living := r.links[:0]
	for _, l := range r.links {
		ended := l.life.Ended.Load()
		if n := l.life.Outages.Load(); n != l.seen {
			l.seen = n
			fn(l.index)
		}
		if !ended {
			living = append(living, l)
		}
	}
	r.links, r.lastLink = living, 0
}

func (r *Routes) Down(index int) bool {
	if r.table == nil {
		return false
	}
	r.host.Sync()
	link, _ := r.host.Link(index)
	return link != nil && !link.Carrier
}
