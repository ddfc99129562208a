//go:build linux

package ruleset

import (
	"cmp"
	"net/netip"
)

// Access is what the rules leave the rings of some flows, in one direction.
type Access struct {
	// Open says that all may take the rings, with no conntrack entry, but for those from
	// Except. Open4 and Open6 say that of one family.
	Open, Open4, Open6 bool
	Except             []netip.Prefix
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
		if v.Obstacle != "" && f.Inbound && f.Peer.Addr().IsUnspecified() {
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
	a.Open = a.Hindrance == ""
	if !hopeless {
		a.Obstacle = ""
	}
	return a
}

// Opens reports whether the family of addr is open.
func (a *Access) Opens(addr netip.Addr) bool {
	if addr.Unmap().Is4() {
		return a.Open4
	}
	return a.Open6
}
