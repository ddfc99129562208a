//go:build linux

package attach

import (
	"net/netip"

	"github.com/xdpfab/xdpfab/internal/host/ipsec"
	"github.com/xdpfab/xdpfab/internal/host/netfilter"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/ruleset"
)

// port is what the firewall leaves the rings of an endpoint on one link. It is immutable.
type port struct {
	terms
	in, out ruleset.Access
	shut    string // why the rings could carry nothing
}

// terms are all that a port depends on.
type terms struct {
	state      netfilter.State
	flow       ruleset.Flow // with the socket's addresses
	ipv4, ipv6 bool
	byUser     bool // a routing rule selects by the owner of a socket
	selective  bool // or by anything
	policy     bool // see firewall
	doze       *doze
}

// portOn returns nil if the rings may carry everything on f's link. It needs s.mu.
func (s *supervisor) portOn(f *facts) *port {
	w := &s.wall
	if !s.opts.Obey || w.watcher == nil {
		return nil
	}
	t, last := s.termsOf(f), w.ports[f.link.Index]
	if t.state.Ruleset == "" && !t.byUser && !t.policy && t.doze == nil {
		delete(w.ports, f.link.Index)
		return nil
	}
	if last != nil && last.terms == t {
		return last
	}
	if w.ports == nil {
		w.ports = map[int]*port{}
	}
	w.ports[f.link.Index] = t.judge(last)
	return w.ports[f.link.Index]
}

func (s *supervisor) termsOf(f *facts) terms {
	w, h := &s.wall, s.socket.OpenHost()
	if !w.policyRead {
		w.policyRead = true
		_ = h.Do(func() error { // or the last answer stands
			w.policy = ipsec.OnSockets()
			return nil
		})
	}
	routing := h.Rules()
	t := terms{state: w.state, byUser: routing.ByUser, selective: routing.Selective, policy: w.policy, doze: w.doze}
	t.flow = ruleset.Flow{
		Local: packet.Bare(f.addrs.Local), Peer: packet.Bare(f.addrs.Peer), Groups: f.groups,
		Link: f.link.Index, LinkName: f.link.Name, Stacked: netfilter.Stacked(f.link),
		Mark: f.settings.Mark, MarksRoute: routing.ByMarkOrTOS, Routes: w.state.Routes,
	}
	for _, family := range f.families {
		t.ipv4 = t.ipv4 || family.Is4()
		t.ipv6 = t.ipv6 || family.Is6()
	}
	return t
}

// judge takes the port that is outdated, which may be nil.
func (t terms) judge(last *port) *port {
	p := &port{terms: t}
	switch {
	case t.state.Blind != "":
		p.shut = t.state.Blind
	case t.byUser:
		p.shut = netfilter.ByUser
	case t.policy:
		p.shut = "the socket may have an IPsec policy of its own (see `ip xfrm policy`)"
	case t.state.Changing && last != nil: // no ring comes or goes for the moment that a reading takes
		p.shut = last.shut
	case t.state.Rules != nil:
		p.in, p.out = t.state.Rules.Survey(t.flows(true)...), t.state.Rules.Survey(t.flows(false)...)
		if p.in.Obstacle != "" && p.out.Obstacle != "" {
			p.shut = p.in.Obstacle + ", and " + p.out.Obstacle + " " + seeRules
		}
	}
	if t.doze != nil {
		p.in.Close()
		p.out.Close()
	}
	return p
}

const seeRules = "(see `nft -a list ruleset`)"

// flows stands for all of the endpoint's in one direction.
func (t terms) flows(inbound bool) (list []ruleset.Flow) {
	for _, wildcard := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		f := t.flow
		f.Inbound = inbound
		if !f.Peer.IsValid() {
			f.Peer = netip.AddrPortFrom(wildcard, 0)
		}
		// A send may name another source, and a group has an address of its own.
		if local := f.Local.Addr(); !inbound || f.Groups || local.Is4() != wildcard.Is4() {
			f.Local = netip.AddrPortFrom(wildcard, f.Local.Port())
		}
		if carried := wildcard.Is4() && t.ipv4 || wildcard.Is6() && t.ipv6; carried && f.Peer.Addr().Is4() == wildcard.Is4() {
			list = append(list, f)
		}
	}
	return list
}

// explain takes a direction's verb and its obstacle.
func explain(verb, obstacle string) string {
	return "the kernel has to " + verb + ", as " + obstacle + " " + seeRules + ": FirewallBypass allows the rings"
}
