//go:build linux

// Package companion is the socket lane on Linux: the kernel UDP socket that every
// endpoint has, its addresses and groups, and its routes. It reads the host only when
// something needs that, so that a quiet endpoint costs what a socket does.
package companion

import (
	"cmp"
	"context"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/layer"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// The socket's receive buffer takes about as many datagrams as an RX ring.
const defaultRxRing, bytesPerDatagram = 2048, 2048

// Socket is an endpoint.Socket.
type Socket struct {
	*udp.Socket
	*udp.Reader
	Port *fastpath.SharedSocket // nil without SO_REUSEPORT

	opts      *layer.Options
	user      user
	host      atomic.Pointer[host.Host] // nil until it is first needed
	named     atomic.Pointer[host.Link] // the latest interface called Options.Interface, or nil
	addrs     atomic.Pointer[Addrs]
	settings  atomic.Pointer[udp.Settings] // nil while they have to be read
	rereading sync.Mutex                   // keeps an older reading from replacing a newer
	groups    groups
	labels    atomic.Bool
}

// GivesLabels reports whether some flow has had a label that the kernel would not give it,
// and so needs the router for good.
func (s *Socket) GivesLabels() bool { return s.labels.Load() }

// Addrs are those of a Socket. Nobody may change them.
type Addrs struct {
	Local, Peer netip.AddrPort
	Scope       int // the interface of a link-local address, or 0
}

// Open binds a socket in the calling thread's namespace. It is not connected yet.
func Open(ctx context.Context, o *layer.Options, events Events) (*Socket, error) {
	s := &Socket{opts: o}
	s.user = user{events, s}
	if err := s.open(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Socket) open(ctx context.Context) (err error) {
	o := s.opts
	if o.Interface != "" {
		if err := s.findNamed(ctx); err != nil {
			return err
		}
	}
	options := udp.Options{
		Multicast: s.namedIndex(), RecvBuffer: cmp.Or(o.RxRing, defaultRxRing) * bytesPerDatagram,
		Mark: o.Mark, TOS: o.TOS, TTL: o.TTL, DontFragment: o.DontFragment, ReusePort: o.ReusePort, OwnGroups: o.SoleMember,
		Connects: o.Peer.IsValid() && !o.ReusePort,
	}
	if o.SoleMember {
		options.Device, options.NoLoop = s.namedIndex(), true
	}
	switch {
	case o.Adopt != nil:
		if err = s.adopt(options); err == nil && s.ReusesPort() {
			err = s.share(ctx, func() error { return nil })
		}
	case o.ReusePort:
		err = s.share(ctx, func() error { return s.create(options) })
	default:
		err = s.create(options)
	}
	if err != nil {
		return err
	}
	s.Reader = s.OwnReader(s.Where().Local.Addr())
	if err := s.openGroups(); err != nil {
		return err
	}
	return s.Trace(nil)
}

func (s *Socket) findNamed(ctx context.Context) error {
	h, err := s.Host(ctx)
	if err != nil {
		return err
	}
	link, err := h.FindLink(ctx, s.opts.Interface)
	s.named.Store(link)
	return err
}

// Close frees the port. It is called once.
func (s *Socket) Close() {
	if s.Port != nil {
		s.Port.Close(s.Socket.Close)
	} else if s.Socket != nil {
		s.Socket.Close()
	}
	if h := s.host.Load(); h != nil {
		h.Close()
	}
}

func (s *Socket) Addrs() (local, peer netip.AddrPort) {
	a := s.addrs.Load()
	return a.Local, a.Peer
}

// Where is Addrs with the scope. The pointer changes with them.
func (s *Socket) Where() *Addrs { return s.addrs.Load() }

func (s *Socket) Connect(peer netip.AddrPort, scope int) error {
	peer = netip.AddrPortFrom(s.Zone(peer.Addr(), scope), peer.Port())
	if err := s.Socket.Connect(peer, scope); err != nil {
		return err
	}
	s.readAddrs(peer)
	if s.opts.Peer.IsValid() { // nobody has read yet
		s.Reader.Bound = s.Where().Local.Addr()
	}
	return nil
}

// readAddrs follows a bind or a connect, which can fix the local address.
func (s *Socket) readAddrs(peer netip.AddrPort) {
	local, scope := s.Local()
	s.addrs.Store(&Addrs{netip.AddrPortFrom(s.Zone(local.Addr(), scope), local.Port()), peer, scope})
	if s.Port != nil && peer.IsValid() {
		s.Port.Connected(local, peer)
	}
}

// Named returns the latest interface called Options.Interface, or nil.
func (s *Socket) Named() *host.Link { return s.named.Load() }

func (s *Socket) namedIndex() int {
	if link := s.Named(); link != nil {
		return link.Index
	}
	return 0
}

// Settings returns the same pointer for as long as the socket's options stay the same.
func (s *Socket) Settings() *udp.Settings {
	if set := s.settings.Load(); set != nil {
		return set
	}
	s.settings.CompareAndSwap(nil, new(s.Socket.Settings()))
	return s.Settings()
}

// Lend runs fn on the descriptor, and follows the options that it sets. Nobody may read
// the socket meanwhile.
func (s *Socket) Lend(fn func(fd uintptr)) error {
	defer s.readSettings()
	return s.Socket.Lend(fn)
}

// MakeRaw precedes the program's reading or writing of the descriptor.
func (s *Socket) MakeRaw() error {
	defer s.readSettings()
	return s.Socket.MakeRaw(s.opts.Timestamps)
}

func (s *Socket) readSettings() {
	s.rereading.Lock()
	defer s.rereading.Unlock()
	if after := s.Socket.Settings(); after != *s.Settings() {
		s.settings.Store(&after)
	}
}
