package host

import (
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Link is an interface as it was at one moment.
type Link struct {
	Index     int
	Life      *Life
	Name      string
	Kind      string // "veth", "vlan", "bond", …; empty for a NIC
	Bus       string // of a NIC: "pci", "virtio", …
	SlaveKind string // the Kind of the interface that it is a port of
	Ethernet  bool
	MAC       [6]byte
	MTU, MTU6 int
	HopLimit  uint8 // for IPv6
	Up        bool  // switched on
	Carrier   bool  // switched on, and able to send
	Parent    int   // 0 if it has none in this namespace
	Master    int   // the interface that it is a port or the virtual function of, or 0
	Bond      Bond
	Member    Membership // if SlaveKind is "bond"
	VLAN      uint16
	egressQoS string // a VLAN's IFLA_VLAN_EGRESS_QOS
	XDP       bool   // it had a program when it was last read
	altNames  string // each between NULs, so that Link stays comparable
}

// Life is one interface from its making to its deletion. An index cannot stand
// for that, as a later interface may get it.
type Life struct {
	// Outages grows when the interface is reported to be without carrier, so
	// that even a short flap is seen.
	Outages atomic.Uint64
	// Ended is set once it is deleted, or moved to another namespace.
	Ended atomic.Bool
}

// Tag returns the 802.1Q tag for the frames of a socket with that SO_PRIORITY: the
// VLAN, and the priority bits of its egress-qos-map. It is 0 on other interfaces.
func (l *Link) Tag(priority uint32) uint16 {
	const priorityShift = 13
	for _, mapping := range attributes([]byte(l.egressQoS)) {
		if from, to := native.Uint32(mapping), native.Uint32(mapping[4:]); from == priority {
			return l.VLAN | uint16(to)<<priorityShift
		}
	}
	return l.VLAN
}

func (l *Link) isNamed(name string) bool {
	return l.Name == name || strings.Contains(l.altNames, "\x00"+name+"\x00")
}

func parseLink(body []byte) *Link {
	flags, attrs := native.Uint32(body[8:]), body[unix.SizeofIfInfomsg:]
	text := func(path ...uint16) string { return unix.ByteSliceToString(attribute(attrs, path...)) }
	number := func(path ...uint16) int {
		if b := attribute(attrs, path...); len(b) == 4 {
			return int(native.Uint32(b))
		}
		return 0
	}
	l := &Link{
		Index: int(native.Uint32(body[4:])), Name: text(unix.IFLA_IFNAME),
		Kind: text(unix.IFLA_LINKINFO, unix.IFLA_INFO_KIND), SlaveKind: text(unix.IFLA_LINKINFO, unix.IFLA_INFO_SLAVE_KIND),
		Master:   number(unix.IFLA_MASTER),
		Bus:      text(unix.IFLA_PARENT_DEV_BUS_NAME),
		Ethernet: native.Uint16(body[2:]) == unix.ARPHRD_ETHER,
		MTU:      number(unix.IFLA_MTU), Up: flags&unix.IFF_UP != 0, Carrier: flags&unix.IFF_LOWER_UP != 0,
	}
	copy(l.MAC[:], attribute(attrs, unix.IFLA_ADDRESS))
	if attribute(attrs, unix.IFLA_LINK_NETNSID) == nil {
		l.Parent = number(unix.IFLA_LINK)
	}
	if mode := attribute(attrs, unix.IFLA_XDP, unix.IFLA_XDP_ATTACHED); len(mode) > 0 {
		l.XDP = mode[0] != 0
	}
	for _, name := range attributes(attribute(attrs, unix.IFLA_PROP_LIST)) {
		l.altNames += "\x00" + unix.ByteSliceToString(name) + "\x00"
	}
	l.MTU6 = l.MTU
	// The array begins with forwarding, hop_limit and mtu.
	if conf := attribute(attrs, unix.IFLA_AF_SPEC, unix.AF_INET6, unix.IFLA_INET6_CONF); len(conf) >= 12 {
		l.HopLimit, l.MTU6 = uint8(native.Uint32(conf[4:])), min(l.MTU, int(native.Uint32(conf[8:])))
	}
	if l.Kind == "bond" {
		l.Bond = parseBond(attribute(attrs, unix.IFLA_LINKINFO, unix.IFLA_INFO_DATA))
	}
	if l.SlaveKind == "bond" {
		l.Member = parseMembership(attribute(attrs, unix.IFLA_LINKINFO, unix.IFLA_INFO_SLAVE_DATA))
	}
	// Only 802.1Q counts as a VLAN here: 802.1ad has another EtherType.
	if data := attribute(attrs, unix.IFLA_LINKINFO, unix.IFLA_INFO_DATA); l.Kind == "vlan" &&
		string(attribute(data, unix.IFLA_VLAN_PROTOCOL)) == "\x81\x00" {
		l.VLAN = native.Uint16(attribute(data, unix.IFLA_VLAN_ID))
		l.egressQoS = string(attribute(data, unix.IFLA_VLAN_EGRESS_QOS))
	}
	return l
}
