package host

import (
	"errors"
	"math"
	"slices"

	"golang.org/x/sys/unix"
)

// PortRange is a range of ports, with both ends.
type PortRange struct{ First, Last uint16 }

// Contains reports whether port is in r.
func (r PortRange) Contains(port uint16) bool { return port-r.First <= r.Last-r.First }

// PortRules says which destination ports the routing rules tell apart.
type PortRules struct {
	starts []uint16 // of each range but the first, in order
	each   bool     // any two may differ
}

// Alike returns the ports around port that every rule treats as it does port.
func (r *PortRules) Alike(port uint16) PortRange {
	if r.each {
		return PortRange{port, port}
	}
	alike := PortRange{0, math.MaxUint16}
	for _, start := range r.starts {
		if start > port {
			alike.Last = start - 1
			break
		}
		alike.First = start
	}
	return alike
}

// PortRules returns them as they are in this Epoch.
func (h *Host) PortRules() PortRules {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.portRules
}

func (h *Host) listRules() ([][]byte, error) {
	rules, err := h.dump(unix.RTM_GETRULE, unix.SizeofRtMsg)
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT) { // built without policy routing
		err = nil
	}
	return rules, err
}

func (h *Host) loadRules() error {
	const portMask = 29 // FRA_DPORT_MASK
	rules, err := h.listRules()
	ports := PortRules{each: err != nil}
	for _, rule := range rules {
		attrs := rule[unix.SizeofRtMsg:]
		if r := attribute(attrs, unix.FRA_DPORT_RANGE); len(r) == 4 {
			ports.starts = append(ports.starts, native.Uint16(r), native.Uint16(r[2:])+1)
		}
		if mask := attribute(attrs, portMask); len(mask) == 2 && native.Uint16(mask) != math.MaxUint16 {
			ports.each = true
		}
	}
	slices.Sort(ports.starts)
	ports.starts = slices.Compact(ports.starts)
	h.mu.Lock()
	defer h.mu.Unlock()
	if next := h.reader.next; next == nil || !next.rules {
		h.portRules = ports
		h.Invalidate()
	}
	return err
}
