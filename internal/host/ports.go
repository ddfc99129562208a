package host

import (
	"math"
	"slices"
)

// PortRange is a range of ports, with both ends.
type PortRange struct{ First, Last uint16 }

var allPorts = PortRange{0, math.MaxUint16}

// Contains reports whether port is in r.
func (r PortRange) Contains(port uint16) bool { return port-r.First <= r.Last-r.First }

// PortRules says which destination ports the routing rules tell apart.
type PortRules struct {
	starts []uint16 // of each range but the first, in order
	each   bool     // any two may differ
}

// add takes in the ports of one rule.
func (r *PortRules) add(ports PortRange, masked bool) {
	r.each = r.each || masked
	for _, start := range []uint16{ports.First, ports.Last + 1} {
		if at, known := slices.BinarySearch(r.starts, start); !known && start != 0 {
			r.starts = slices.Insert(r.starts, at, start)
		}
	}
}

// Alike returns the ports around port that every rule treats as it does port.
func (r *PortRules) Alike(port uint16) PortRange {
	if r.each {
		return PortRange{port, port}
	}
	alike := allPorts
	for _, start := range r.starts {
		if start > port {
			alike.Last = start - 1
			break
		}
		alike.First = start
	}
	return alike
}
