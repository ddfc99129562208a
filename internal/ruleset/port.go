//go:build linux

package ruleset

import (
	"cmp"
	"net/netip"
	"slices"
)

// Access is what the rules leave the rings of some flows, in one direction.
type Access struct {
	// Open says that all may take the rings, with no conntrack entry, but for those whose
	// peers are in Except. Open4 and Open6 say that of one family.
	Open, Open4, Open6 bool
	Except             []netip.Prefix // in order, and none within another
	// Hindrance names the first thing that keeps the flows from being Open.
	Hindrance string
	// Obstacle, unless it is "", says why none can take the rings.
	Obstacle string
}

// Survey judges flows that stand for many, such as one for each family of a port.
// Their entries, if they have any, have seen no reply.
func (r *Ruleset) Survey(flows ...Flow) Access {
	a := Access{Open4: true, Open6: true}
	hopeless := true
	for _, f := range flows {
		v := r.Walk(f)
		if v.Obstacle != "" && f.Peer.Addr().IsUnspecified() {
			w := walker{rules: r, flow: f, singles: true}
			if w.walk().Obstacle == "" {
				v, a.Except = Verdict{}, append(a.Except, w.except...)
			}
		}
		a.Open4 = a.Open4 && (f.ipv6() || v.Obstacle == "")
		a.Open6 = a.Open6 && (!f.ipv6() || v.Obstacle == "")
		a.Hindrance = cmp.Or(a.Hindrance, v.Obstacle)
		if v.NeedsEntry {
			f.Entry = Entry{Exists: true, Any: true}
			v = r.Walk(f)
		}
		hopeless = hopeless && v.General
		a.Obstacle = cmp.Or(a.Obstacle, v.Obstacle)
	}
	a.Open, a.Except = a.Hindrance == "", outermost(a.Except)
	if !hopeless {
		a.Obstacle = ""
	}
	return a
}

// Close leaves no flow open, and none that admission could help.
func (a *Access) Close() { *a = Access{Except: a.Except, Obstacle: a.Obstacle} }

// OpensFamily returns Open4 or Open6.
func (a *Access) OpensFamily(addr netip.Addr) bool {
	if addr.Unmap().Is4() {
		return a.Open4
	}
	return a.Open6
}

// Opens reports whether a peer's flows need no admission.
func (a *Access) Opens(peer netip.Addr) bool {
	if !a.OpensFamily(peer) {
		return false
	}
	peer = peer.Unmap().WithZone("")
	after, _ := slices.BinarySearchFunc(a.Except, peer, func(p netip.Prefix, peer netip.Addr) int { return cmp.Or(p.Addr().Compare(peer), -1) })
	return after == 0 || !a.Except[after-1].Contains(peer)
}

func outermost(all []netip.Prefix) (list []netip.Prefix) {
	slices.SortFunc(all, netip.Prefix.Compare)
	for _, p := range all {
		if len(list) == 0 || !list[len(list)-1].Contains(p.Addr()) {
			list = append(list, p)
		}
	}
	return list
}
