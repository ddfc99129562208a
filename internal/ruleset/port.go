//go:build linux

package ruleset

import "cmp"

// Access is what the rules leave the rings of some flows, in one direction.
type Access struct {
	// Open says that all may take the rings, with no conntrack entry.
	Open bool
	// Obstacle, unless it is "", says why none can.
	Obstacle string
	// Hindrance names the first thing that keeps them from being Open.
	Hindrance string
}

// Survey judges flows that stand for many, such as one for each family of a port.
func (r *Ruleset) Survey(flows ...Flow) Access {
	var a Access
	hopeless := true
	for _, f := range flows {
		v := r.Walk(f)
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
