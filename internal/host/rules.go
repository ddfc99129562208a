package host

import (
	"errors"
	"math"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Rule attributes that package unix lacks.
const (
	fraDSCP      = 25
	fraDportMask = 29
)

// Rules is what the routing rules amount to.
type Rules struct {
	// Ports says which destination ports they tell apart.
	Ports PortRules
	// ByMarkOrTOS is set if a rule selects by one of the two, which a firewall can change.
	ByMarkOrTOS bool
	// ByUser is set if one selects by the owner of a socket, and Selective if by anything.
	ByUser, Selective bool
	// Default4 and Default6 are set if a family's rules are the kernel's own.
	Default4, Default6 bool
	// DivertLocal4 and DivertLocal6 are set if a datagram that arrives for one of the
	// host's addresses may not reach the table "local", and so its socket.
	DivertLocal4, DivertLocal6 bool

	destinations []netip.Prefix
}

// unknownRules stands for rules that have not been read.
var unknownRules = &Rules{Ports: PortRules{each: true}, ByMarkOrTOS: true, Selective: true, DivertLocal4: true, DivertLocal6: true}

// rule is one routing rule. Its message is parsed here, as netlink.Rule leaves out
// the selectors and actions that it does not know.
type rule struct {
	family      uint8
	table       uint8 // RT_TABLE_UNSPEC if its action is not a lookup
	destination netip.Prefix
	ports       PortRange
	portMask    bool // its ports are no range
	byMarkOrTOS bool
	byUser      bool
	selective   bool // it has a selector, or may reject the route that it finds
	// skipsArrivals is set if it is for a VRF's ports, for what a firewall has marked,
	// or for what the host sends.
	skipsArrivals bool
}

func parseRule(body []byte) rule {
	head := parseRouteHeader(body)
	r := rule{
		family:      head.family,
		destination: destination(body),
		ports:       allPorts,
		byMarkOrTOS: head.tos != 0,
		selective:   head.tos != 0 || head.flags != 0,
	}
	if head.kind == unix.FR_ACT_TO_TBL {
		r.table = head.table
	}
	for kind, value := range attributes(body[unix.SizeofRtMsg:]) {
		r.parseAttribute(kind, value)
	}
	if head.flags&unix.FIB_RULE_INVERT != 0 {
		r.skipsArrivals = false
	}
	return r
}

func (r *rule) parseAttribute(kind uint16, value []byte) {
	switch kind {
	case unix.FRA_TABLE, unix.FRA_PRIORITY, unix.FRA_PROTOCOL:
		return
	case unix.FRA_SUPPRESS_PREFIXLEN:
		if int32(native.Uint32(value)) == -1 { // not set
			return
		}
	case unix.FRA_DPORT_RANGE:
		r.ports = PortRange{native.Uint16(value), native.Uint16(value[2:])}
	case fraDportMask:
		r.portMask = native.Uint16(value) != math.MaxUint16
	case unix.FRA_FWMARK:
		r.byMarkOrTOS = true
		r.skipsArrivals = r.skipsArrivals || native.Uint32(value) != 0
	case unix.FRA_FWMASK, fraDSCP: // "fwmark 0/0xff" has the mask alone
		r.byMarkOrTOS = true
	case unix.FRA_UID_RANGE:
		r.byUser = true
	case unix.FRA_L3MDEV:
		r.skipsArrivals = true
	case unix.FRA_IIFNAME:
		r.skipsArrivals = r.skipsArrivals || unix.ByteSliceToString(value) == "lo"
	}
	r.selective = true
}

func (h *Host) readRules() (*Rules, error) {
	messages, err := h.dump(unix.RTM_GETRULE, make([]byte, unix.SizeofRtMsg))
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT) { // built without policy routing
		return &Rules{Default4: true, Default6: true}, nil
	}
	if err != nil {
		return nil, err
	}
	rules := new(Rules)
	byFamily := map[uint8][]rule{}
	for _, m := range messages {
		r := parseRule(m)
		byFamily[r.family] = append(byFamily[r.family], r)
		rules.Ports.add(r.ports, r.portMask)
		rules.ByMarkOrTOS = rules.ByMarkOrTOS || r.byMarkOrTOS
		rules.ByUser = rules.ByUser || r.byUser
		rules.Selective = rules.Selective || r.selective
		rules.destinations = append(rules.destinations, r.destination)
	}
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		if len(byFamily[family]) == 0 && h.lacksRules(family) {
			byFamily[family] = defaultRules
		}
	}
	rules.Default4 = areDefault(byFamily[unix.AF_INET], defaultRules)
	rules.Default6 = areDefault(byFamily[unix.AF_INET6], defaultRules) || areDefault(byFamily[unix.AF_INET6], defaultRules[:2])
	rules.DivertLocal4 = divertsLocal(byFamily[unix.AF_INET])
	rules.DivertLocal6 = divertsLocal(byFamily[unix.AF_INET6])
	return rules, nil
}

// defaultRules are the kernel's own, and what it does if built without policy routing.
var defaultRules = []rule{{table: unix.RT_TABLE_LOCAL}, {table: unix.RT_TABLE_MAIN}, {table: unix.RT_TABLE_DEFAULT}}

func areDefault(rules, defaults []rule) bool {
	return slices.EqualFunc(rules, defaults, func(r, want rule) bool { return r.table == want.table && !r.selective })
}

// lacksRules tells a family that was built without policy routing from one whose
// rules have all been deleted.
func (h *Host) lacksRules(family uint8) bool {
	_, err := h.dump(unix.RTM_GETRULE, routeHeader{family: family}.bytes())
	return errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT)
}

// divertsLocal takes the rules of one family, in their order.
func divertsLocal(rules []rule) bool {
	for _, r := range rules {
		switch {
		case r.table == unix.RT_TABLE_LOCAL && !r.selective:
			return false
		case r.table != unix.RT_TABLE_LOCAL && !r.skipsArrivals:
			return true
		}
	}
	return true
}
