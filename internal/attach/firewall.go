//go:build linux

package attach

import (
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/admission"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host/netfilter"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// firewall is what a supervisor knows of the host's packet filters. It stays zero until
// the endpoint is about to attach.
type firewall struct {
	watcher *netfilter.Watcher
	state   netfilter.State
	settled bool                           // the endpoint has been set up for state
	gate    atomic.Pointer[admission.Gate] // nil unless a ruleset is obeyed
	failure error                          // why the socket cannot tell what the kernel let through
}

// wallFacts is a firewall at one moment.
type wallFacts struct {
	state                           netfilter.State
	gated                           bool
	unwitnessed, translated, opened bool // see admission.Gate
	pastRings                       bool // most recent datagrams took the socket
	failure                         error
}

func (s *supervisor) wallFacts() wallFacts {
	f := wallFacts{state: s.wall.state, failure: s.wall.failure, pastRings: s.recent.pastRings}
	if gate := s.wall.gate.Load(); gate != nil {
		f.gated = true
		f.unwitnessed, f.translated = gate.Unwitnessed(), gate.Translated()
		f.opened = gate.Opened()
	}
	return f
}

// obstacle says why a gate keeps the endpoint's ordinary traffic off the rings. What it
// says of the last flow is about that traffic if there is only one, if no flow has got
// further, or if most datagrams went that way.
func (f *wallFacts) obstacle(connected bool) error {
	switch typical := connected || !f.opened || f.pastRings; {
	case !f.gated:
	case f.state.Reroutes:
		return errors.New(f.rerouting())
	case typical && f.unwitnessed:
		return errors.New("the firewall drops or rewrites the flow's datagrams, as under NAT, so the kernel sends them: see `nft list ruleset`")
	case typical && f.translated:
		return errors.New("the flow is under NAT, or conntrack has no entry for it, as under notrack, so the kernel carries it: see `conntrack -L`")
	}
	return nil
}

func (f *wallFacts) rerouting() string {
	return "the kernel has to send, as " + f.state.Rerouter + " may give datagrams another route: see `nft list ruleset` and `ip rule`, or set FirewallBypass"
}

// barsBothWays returns why neither ring could carry anything: the ruleset keeps the
// sending with the kernel, and the source checks keep the receiving.
func (f *facts) barsBothWays() error {
	if !f.wall.gated || !f.wall.state.Reroutes {
		return nil
	}
	from := f.families
	if peer := f.addrs.Peer.Addr(); peer.IsValid() {
		from = []netip.Addr{peer}
	}
	var why string
	for _, source := range from {
		if why = f.lease.sources.Refuses(source); why == "" || source.IsMulticast() {
			return nil
		}
	}
	return advice.New(why+"; and "+f.wall.rerouting(), syscall.EOPNOTSUPP)
}

func (f *wallFacts) remark(obeys bool) string {
	switch {
	case f.state.Ruleset == "":
		return ""
	case obeys:
		return "a flow takes the rings once the firewall has let it through (" + f.state.Ruleset + ")"
	}
	return "the rings bypass the firewall (" + f.state.Ruleset + ")"
}

// closeFirewall needs s.mu.
func (s *supervisor) closeFirewall() {
	if s.wall.watcher == nil {
		return
	}
	s.wall.watcher.Close()
	s.wall.watcher, s.wall.settled = nil, false
	s.wall.state = netfilter.State{}
	if s.last == nil {
		s.setGate(nil)
	} else if gate := s.wall.gate.Load(); gate != nil {
		gate.End()
	}
}

// inspect reads what facts.bar needs. It waits for the kernel.
func (s *supervisor) inspect(sh *shift, sl *slot) error {
	watcher, err := s.openFirewall(sh)
	if err != nil || !s.opts.Obey {
		return err
	}
	if shaping := watcher.Shaping(sh.host.Current(sl.link)); shaping != sl.shaping {
		s.update(func() { sl.shaping = shaping })
	}
	return nil
}

func (s *supervisor) openFirewall(sh *shift) (*netfilter.Watcher, error) {
	s.mu.Lock()
	watcher := s.wall.watcher
	s.mu.Unlock()
	if watcher != nil {
		return watcher, nil
	}
	watcher, err := netfilter.Open(sh.host)
	if err != nil {
		return nil, err
	}
	kept := false
	s.update(func() { s.wall.watcher, kept = watcher, true })
	if !kept {
		watcher.Close()
		return nil, net.ErrClosed
	}
	s.followFirewall(sh)
	if s.opts.Obey {
		go s.watchFirewall(sh)
	}
	return watcher, nil
}

// watchFirewall is a goroutine of its own, as the supervisor's can be held up for
// seconds, by attaching to another interface for one.
func (s *supervisor) watchFirewall(sh *shift) {
	for {
		changed := sh.host.Changed.Next()
		s.followFirewall(sh)
		select {
		case <-changed:
		case <-sh.life.Done():
			return
		}
	}
}

// followFirewall ends every admission if the ruleset has changed.
func (s *supervisor) followFirewall(sh *shift) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := &s.wall
	if f.watcher == nil || sh.life.Err() != nil {
		return
	}
	state := f.watcher.State()
	if state == f.state && f.settled {
		return
	}
	f.state, f.settled = state, true
	if s.opts.Obey && state.Ruleset != "" {
		s.setGate(s.newGate())
	} else {
		s.setGate(nil)
	}
	for _, a := range s.heldLocked() {
		_ = a.lease.Revoke() // the admissions end within seconds anyway
	}
	s.steerAll()
	s.changed.Notify()
}

// setGate replaces the gate, which may be nil, in both directions.
func (s *supervisor) setGate(gate *admission.Gate) {
	if old := s.wall.gate.Swap(gate); old != nil {
		old.End()
	}
	var sends batch.Gate
	var arrived func(*packet.Message, udp.Arrival)
	if gate != nil {
		sends = &sendGate{gate: gate, shut: s.wall.state.Reroutes, socket: s.socket.Socket}
		arrived = func(m *packet.Message, a udp.Arrival) {
			local := netip.AddrPortFrom(m.Local.WithZone(""), s.socket.Where().Local.Port())
			gate.Arrived(admission.Flow{Link: a.Link, Local: local, Peer: packet.Bare(m.Peer)}, a.Datagrams, time.Unix(0, a.Time))
		}
	}
	s.wall.failure = s.socket.Trace(arrived)
	o := &s.opts
	s.core.Rearrange(func(q *batch.Queue) {
		q.SetGate(sends)
		// What the socket carries meets the rules that the rings bypass.
		q.AllowRuns(!o.RequireXDP && !o.BusyPoll && (o.Obey || s.wall.state.Ruleset == ""))
	})
}

func (s *supervisor) newGate() (gate *admission.Gate) {
	var queue *batch.Queue
	s.core.Rearrange(func(q *batch.Queue) { queue = q })
	gate = admission.New(admission.Config{
		Tracked: s.wall.watcher.Tracked, Changed: s.changed.Notify, Sending: queue, Closed: queue.Reconsider,
		AdmitInbound: func(f admission.Flow, renew, until time.Duration) {
			s.mu.Lock()
			defer s.mu.Unlock()
			for _, a := range s.heldLocked() {
				if a.link.Index == f.Link && s.wall.gate.Load() == gate && s.last == nil {
					_ = a.lease.Admit(f.Local, f.Peer, renew, until) // or the kernel goes on carrying it
				}
			}
		},
	})
	return gate
}

// Witnessed takes the kernel's evidence that a datagram has left. The caller may have
// the send lock, which the gate needs.
func (s *supervisor) Witnessed(frame []byte, at time.Time) {
	if gate := s.wall.gate.Load(); gate != nil {
		go gate.Left(append([]byte(nil), frame...), at)
	}
}

// sendGate is an admission.Gate as a batch.Gate.
type sendGate struct {
	gate   *admission.Gate
	shut   bool // no flow is to be sent on a ring
	socket *udp.Socket
	frame  [128]byte
}

func flowOf(path *connect.Path) admission.Flow {
	return admission.Flow{Link: path.Interface, Local: path.From(), Peer: packet.Bare(path.Peer)}
}

func (g *sendGate) Admitted(path *connect.Path) bool { return g.gate.Admitted(flowOf(path)) }

func (g *sendGate) Attempt(path *connect.Path) bool {
	return !g.shut && g.socket.ReadsErrors() && g.gate.Attempt(flowOf(path), func() []byte { return g.frame[:path.Put(g.frame[:], nil, 0)] })
}
