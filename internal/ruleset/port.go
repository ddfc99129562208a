//go:build linux

package ruleset

import "cmp"

// Access is what the rules leave the rings of some flows, in one direction.
type Access struct {
	// Open says that all may take the rings, with no conntrack entry.
	Open bool
	// Obstacle, unless it is "", says why none can.
	Obstacle string
	// Tracked says that conntrack is the first thing that keeps them from being Open,
	// and Hindrance names that thing.
	Tracked   bool
	Hindrance string
}

// Survey judges flows that stand for many, such as one for each family of a port.
func (r *Ruleset) Survey(flows ...Flow) Access {
	var a Access
	hopeless := true
	for _, f := range flows {
		f.Entry = Entry{}
		v := r.Walk(f)
		if a.Hindrance == "" {
			a.Hindrance, a.Tracked = v.Obstacle, v.NeedsEntry
		}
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
