//go:build linux

package carrier

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/admission"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host/netfilter"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// firewall is what a selector knows of the host's packet filters. It stays zero
// until the endpoint is about to attach.
type firewall struct {
	watcher *netfilter.Watcher
	state   netfilter.State
	settled bool            // the endpoint has been set up for state
	gate    *admission.Gate // nil unless a ruleset is obeyed
	// witnesses is gate, for the goroutine that reads the error queue.
	witnesses atomic.Pointer[admission.Gate]
	failure   error // why the socket cannot tell what the kernel let through
}

func (f *firewall) close() {
	if f.gate != nil {
		f.gate.End()
	}
	if f.watcher != nil {
		f.watcher.Close()
	}
}

// obstacle says why a gate keeps the endpoint's ordinary traffic off the rings, or returns "".
func (f *firewall) obstacle(connected bool) string {
	switch {
	case f.gate == nil:
	case f.state.Reroutes:
		return "the kernel has to send, as an output chain may mark datagrams for a routing rule: see `nft list ruleset` and `ip rule`, or set FirewallBypass"
	case connected && f.gate.Unwitnessed():
		return "the firewall drops or rewrites the flow's datagrams, as under NAT, so the kernel sends them: see `nft list ruleset`"
	case connected && f.gate.Translated():
		return "the flow is under NAT, or conntrack has no entry for it, so the kernel carries it: see `conntrack -L`"
	}
	return ""
}

func (f *firewall) remark(obeys bool) string {
	switch {
	case f.state.Ruleset == "":
		return ""
	case obeys:
		return "a flow takes the rings once the firewall has let it through (" + f.state.Ruleset + ")"
	}
	return "the rings bypass the firewall (" + f.state.Ruleset + ")"
}

// bar returns why the rings on c's interface would not give a socket's result. It
// needs s.mu.
func (s *selector) bar(c *candidate) error {
	o, set := s.b.opts, s.out.settings.Load()
	var why string
	switch {
	case set.Foreign != "" && (o.Obey || o.Adopt != nil):
		why = "the socket has " + set.Foreign + ", which the rings cannot honour"
	case set.Device != 0 && set.Device != c.link.Index:
		why = "the socket is bound to another interface, by SO_BINDTODEVICE"
	case c.shaping != "":
		why = c.shaping + ", which the rings would bypass: FirewallBypass allows that"
	case s.wall.failure != nil:
		return s.wall.failure
	case s.wall.gate != nil && s.wall.state.Blind != "":
		why = fmt.Sprintf("the firewall (%s) cannot be obeyed on the rings, as %s: FirewallBypass allows them", s.wall.state.Ruleset, s.wall.state.Blind)
	default:
		return nil
	}
	return advice.New(why, syscall.EOPNOTSUPP)
}

// inspect reads what bar needs, and returns its verdict. It waits for the kernel.
func (s *selector) inspect(c *candidate) error {
	if s.wall.watcher == nil {
		watcher, err := netfilter.Open(s.b.host)
		s.update(func() {
			switch {
			case err != nil:
				c.failure, c.retryAt = err, time.Now().Add(retryInterval)
			case s.last != nil:
				watcher.Close()
			default:
				s.wall.watcher = watcher
			}
		})
		if s.wall.watcher == nil {
			return cmp.Or(err, net.ErrClosed)
		}
		if s.followFirewall(); s.b.opts.Obey {
			go s.watchFirewall()
		}
	}
	if s.b.opts.Obey {
		if shaping := s.wall.watcher.Shaping(s.b.host.Current(c.link)); shaping != c.shaping {
			s.update(func() { c.shaping = shaping })
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bar(c)
}

// watchFirewall is a goroutine of its own, as the selector's can be held up for
// seconds, by attaching to another interface for one.
func (s *selector) watchFirewall() {
	for {
		changed := s.b.host.Changed.Next()
		s.followFirewall()
		select {
		case <-changed:
		case <-s.life.Done():
			return
		}
	}
}

// followFirewall ends every admission if the ruleset has changed.
func (s *selector) followFirewall() {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := &s.wall
	if f.watcher == nil || s.last != nil {
		return
	}
	state := f.watcher.State()
	if state == f.state && f.settled {
		return
	}
	defer s.changed.Notify()
	if f.gate != nil {
		f.gate.End()
	}
	f.state, f.settled, f.gate, f.failure = state, true, nil, nil
	if s.b.opts.Obey && state.Ruleset != "" {
		gate := s.newGate()
		f.gate, f.failure = gate, s.in.trace(func(m *Message, a udp.Arrival) { s.arrived(gate, m, a) })
	} else {
		s.in.untrace()
	}
	f.witnesses.Store(f.gate)
	s.out.setGate(f.gate, state, &s.in.socketShared)
	for _, c := range s.candidates {
		if c.held != nil {
			_ = c.held.lease.Revoke()
			_ = s.steer(c) // which the review tries again
		}
	}
}

func (s *selector) newGate() (gate *admission.Gate) {
	gate = admission.New(admission.Config{
		Tracked: s.wall.watcher.Tracked, Changed: s.changed.Notify,
		Sending: s.out.q, Closed: func() { s.out.direct = noShortcut },
		AdmitInbound: func(f admission.Flow, renew, until time.Duration) {
			s.mu.Lock()
			defer s.mu.Unlock()
			for _, c := range s.candidates {
				if c.held != nil && c.link.Index == f.Link && s.wall.gate == gate && s.last == nil {
					_ = c.held.lease.Admit(f.Local, f.Peer, renew, until) // or the kernel goes on carrying it
				}
			}
		},
	})
	return gate
}

func (s *selector) arrived(gate *admission.Gate, m *Message, a udp.Arrival) {
	local, _ := s.b.Addrs()
	flow := admission.Flow{Link: a.Link, Local: netip.AddrPortFrom(m.Local.WithZone(""), local.Port()), Peer: packet.Bare(m.Peer)}
	gate.Arrived(flow, a.Datagrams, time.Unix(0, a.Time))
}

// witnessed takes the kernel's evidence that a datagram has left.
func (s *selector) witnessed(frame []byte, at time.Time) {
	if gate := s.wall.witnesses.Load(); gate != nil {
		gate.Left(frame, at)
	}
}
