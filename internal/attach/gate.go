//go:build linux

package attach

import (
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/admission"
	"github.com/xdpfab/xdpfab/internal/epoll"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/netfilter"
	"github.com/xdpfab/xdpfab/internal/layer"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/ruleset"
	"github.com/xdpfab/xdpfab/internal/rxring"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// enforce makes p the port of an attachment. If it is a new one, every admission ends.
// It needs s.mu.
func (s *supervisor) enforce(a *attachment, p *port) {
	w := &s.wall
	if last, known := w.enforced[a]; known && last == p {
		return
	}
	held := s.heldLocked()
	maps.DeleteFunc(w.enforced, func(other *attachment, _ *port) bool { return !slices.Contains(held, other) })
	if w.enforced == nil {
		w.enforced = map[*attachment]*port{}
	}
	w.enforced[a] = p
	admitted := w.gate.Load() != nil
	s.setGate()
	for _, other := range held {
		if admitted {
			_ = other.lease.Revoke() // the admissions end within seconds anyway
		}
	}
}

// setGate replaces the gate with one for the enforced ports, or with none.
func (s *supervisor) setGate() {
	g := &gate{ports: map[int]*port{}, host: s.socket.OpenHost(), watcher: s.wall.watcher}
	var gatesIn, gatesOut bool
	leases := map[int]*fastpath.Lease{}
	for a, p := range s.wall.enforced {
		if p != nil {
			g.ports[a.link.Index], leases[a.link.Index] = p, a.lease
			gatesIn = gatesIn || !p.in.Open
			gatesOut = gatesOut || !p.out.Open || len(p.out.Except) > 0
		}
	}
	if gatesIn || gatesOut {
		g.Gate = s.newAdmissions(g)
	}
	old := s.wall.gate.Swap(g.Gate)
	if old != nil {
		old.End()
	}
	var arrived func(*packet.Message, udp.Arrival)
	if gatesIn {
		var lastPeer atomic.Uint64
		arrived = func(m *packet.Message, a udp.Arrival) {
			switch p := g.ports[a.Link]; {
			case p == nil:
			case p.doze != nil:
				p.doze.stir()
			case admits(p.in) && !p.in.OpensFamily(m.Local):
				if peer := digest(m.Peer); lastPeer.Swap(peer) != peer {
					leases[a.Link].CountLone()
				}
				local := netip.AddrPortFrom(m.Local.WithZone(""), p.flow.Local.Port())
				g.Arrived(admission.Flow{Link: a.Link, Local: local, Peer: packet.Bare(m.Peer)}, a.Datagrams)
			}
		}
	}
	s.wall.failure = s.socket.Trace(arrived)
	var sends batch.Gate
	if gatesOut {
		sends = g
	}
	s.core.Rearrange(func(q *batch.Queue) {
		if old != nil || sends != nil {
			q.ChangeLanes()
		}
		q.SetGate(sends)
	})
}

// digest differs for nearly any two peers.
func digest(peer netip.AddrPort) uint64 {
	addr := peer.Addr().As16()
	return binary.BigEndian.Uint64(addr[:]) ^ binary.BigEndian.Uint64(addr[8:]) ^ uint64(peer.Port())<<48
}

// admits reports whether it takes admission to let a flow through, and that may succeed.
func admits(a ruleset.Access) bool { return a.Hindrance != "" && a.Obstacle == "" }

func (s *supervisor) newAdmissions(g *gate) *admission.Gate {
	var queue *batch.Queue
	s.core.Rearrange(func(q *batch.Queue) { queue = q })
	return admission.New(admission.Config{
		Describe: g.describe, Walk: g.walk, Prolong: g.watcher.Prolong,
		Changed: s.changed.Notify, Sending: queue, Closed: queue.Reconsider, Moving: queue.ChangeLanes,
		AdmitInbound: func(f admission.Flow, lasts time.Duration) {
			s.mu.Lock()
			defer s.mu.Unlock()
			for _, a := range s.heldLocked() {
				if a.link.Index == f.Link && s.wall.gate.Load() == g.Gate && s.last == nil && admits(g.ports[f.Link].in) {
					_ = a.lease.Admit(f.Local, f.Peer, lasts) // or the kernel goes on carrying it
				}
			}
		},
	})
}

// gate is the admissions to an endpoint's ports. It is a batch.Gate.
type gate struct {
	*admission.Gate
	ports   map[int]*port // by link
	host    *host.Host
	watcher *netfilter.Watcher
}

func flowOf(path *connect.Path) admission.Flow {
	return admission.Flow{Link: path.Interface, Local: path.From(), Peer: packet.Bare(path.Peer)}
}

func (g *gate) Admitted(path *connect.Path) bool {
	p := g.ports[path.Interface]
	return p == nil || p.out.Opens(path.Peer.Addr()) || g.Gate.Admitted(flowOf(path))
}

func (g *gate) Attempt(path *connect.Path) {
	switch p := g.ports[path.Interface]; {
	case p.doze != nil:
		p.doze.stir()
	case admits(p.out), len(p.out.Except) > 0:
		g.Gate.Attempt(flowOf(path))
	}
}

func (g *gate) walk(f ruleset.Flow) ruleset.Verdict {
	v := g.ports[f.Link].state.Rules.Walk(f)
	if v.Obstacle != "" && !v.NeedsEntry {
		v.Obstacle += " " + seeRules
	}
	return v
}

func (g *gate) describe(f admission.Flow) (flow ruleset.Flow, left time.Duration, err error) {
	p := g.ports[f.Link]
	flow = p.flow
	flow.Local, flow.Peer = f.Local, f.Peer
	if p.state.Rules.AsksRoutes() && !p.selective {
		flow.RoutedBack = g.routedBack(f)
	}
	if p.state.Rules.Tracks() {
		flow.Entry, left, err = g.watcher.Entry(f.Local, f.Peer)
	}
	return flow, left, err
}

func (g *gate) routedBack(f admission.Flow) bool {
	back := host.Flow{Src: f.Local, Dst: f.Peer}
	if f.Peer.Addr().Is6() && f.Peer.Addr().IsLinkLocalUnicast() {
		back.Link = f.Link
	}
	if f.Local.Addr().IsMulticast() {
		back.Src = netip.AddrPort{}
	}
	route, err := g.host.Route(back)
	return err == nil && route.Kind == unix.RTN_UNICAST && route.Link == f.Link
}

// heardFeed tells the gate which admitted flows are in use, and lets the firewall be followed amid a flood.
type heardFeed struct {
	*rxring.Feed
	wall *firewall
	read int // since the last WakeMonitor
}

func (f *heardFeed) Read(limit int, into []byte) []layer.Message {
	const step = 64
	ms := f.Feed.Read(limit, into)
	f.read += len(ms)
	if f.read >= step {
		f.read = 0
		epoll.WakeMonitor()
	}
	if g := f.wall.gate.Load(); g != nil && len(ms) > 0 {
		g.Heard(f.Link.Index, f.Socket.Where().Local.Port(), ms)
	}
	return ms
}
