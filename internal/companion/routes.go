//go:build linux

package companion

import (
	"net/netip"
	"slices"
	"time"

	"github.com/xdpfab/xdpfab/connect"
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
	socket  *Socket
	host    *host.Host
	table   *connect.Table
	failure error // of the last try to make it
	retryAt time.Time
	// The table was made for these.
	addrs    *Addrs
	settings *udp.Settings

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
	if r.table == nil && !r.open() {
		return r.guess(peer, local)
	}
	if s := r.socket; r.addrs != s.Where() || r.settings != s.Settings() {
		r.table.Reset(r.describe())
	}
	path := r.table.Lookup(peer, local)
	r.looked = path.Interface
	return path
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
	set := r.settings
	return connect.Config{
		Local: r.addrs.Local, Scope: r.addrs.Scope, Interface: s.namedIndex(), Device: set.Device, Mark: set.Mark, TOS: set.TOS,
		Priority: set.Priority,
		TTL4:     set.TTL4, TTL6: set.TTL6, FixedTTL: true, FlowLabels: set.FlowLabels,
		Groups: s.opts.SoleMember, GroupTTL4: set.GroupTTL4, GroupTTL6: set.GroupTTL6,
	}
}

func (r *Routes) guess(peer netip.AddrPort, local netip.Addr) *connect.Path {
	path := endpoint.GuessPath(peer, local, r.socket.PathMTU())
	path.Scope, path.Err = r.socket.scope(peer.Addr().Zone())
	return path
}

// SetFastPath is connect.Table.AddFastPath. It fails if there is no table.
func (r *Routes) SetFastPath(link, maxFrame int) error {
	if r.table == nil && !r.open() {
		return r.failure
	}
	r.table.AddFastPath(link, maxFrame)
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
