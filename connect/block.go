//go:build linux

package connect

import (
	"math/rand/v2"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host"
)

// setReach widens p from one address to a block, or narrows it to one port. It
// reports whether route is sure to be the one that the flow takes.
func (t *Table) setReach(p *Path, flow host.Flow, route host.Route, link *host.Link) (sure bool) {
	if route.Kind != unix.RTN_UNICAST {
		return true
	}
	dst, block := flow.Dst.Addr(), t.block(p, route, link)
	hashesPorts, customHash := t.settings.HashPorts6, false
	if dst.Is4() {
		hashesPorts, customHash = t.settings.HashPorts4, t.settings.CustomHash4
	}
	labelled := dst.Is6() && t.cfg.FlowLabels && route.NextHop != dst && (t.cfg.KeepLabels || t.fast[link.Index] != nil) // see Path.Label
	if block.IsSingleIP() && !hashesPorts && !customHash && !labelled {
		return true
	}
	entry := host.Entry{Multipath: true}
	if !t.spread[block] {
		if found, err := t.host.Entry(flow); err == nil {
			entry = found
		}
	}
	switch {
	case entry.Multipath:
		p.multipath = true
		if !block.IsSingleIP() && len(t.spread) < maxAddrsPerEpoch {
			t.spread[block] = true
		}
		if hashesPorts {
			p.flow, p.ports = true, portRange{First: flow.Dst.Port(), Last: flow.Dst.Port()}
		}
		return !customHash
	case block.IsSingleIP() || entry.Prefix.Bits() > block.Bits(): // its event is still to come
	case !entry.Explains(route):
		t.host.NewException(dst)
	default:
		p.shared = true
		p.peers = block
		p.credit = sampling/2 + rand.Int32N(sampling)
		t.host.Sync() // a rule that came meanwhile must not be taken to apply to all of the block
	}
	return true
}

// block returns the addresses that might share p, which is still for one of them.
func (t *Table) block(p *Path, route host.Route, link *host.Link) netip.Prefix {
	dst := p.peers.Addr()
	ownMAC := link.Ethernet && route.NextHop == dst
	if len(t.cache.clock) < crowd || ownMAC || p.Scope != 0 || p.NoCarrier || dst.IsMulticast() {
		return p.peers
	}
	return t.host.Block(dst)
}
