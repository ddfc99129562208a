package bpf

import (
	"fmt"
	"math"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/packet"
)

const maxVLAN = 4094

// The flags of a rule, as maps.h has and explains them.
const (
	flagConnected = 1 << iota
	flagWildcard
	flagGated
	flagStamp
	flagSources
	flagShared
	flagRoaming
	flagHasPeers
	flagVacant
	flagYields
)

// Rule steers the datagrams for one address or group, and port. Zones are ignored.
// An unspecified address stands for those of its family in [Program.SetLocals].
//
// A rule with a VLAN matches frames with that tag. Since devices may strip tags
// before XDP runs, it also matches untagged frames, provided that no other VLAN
// has a rule for Local, and that Local is neither link-local nor a group, which
// VLANs tend to share.
type Rule struct {
	Local, Peer netip.AddrPort // zero Peer: any
	MAC         [6]byte        // the frame's destination; a group's own is implied
	VLAN        uint16         // 0: untagged

	// A frame from RX queue q goes to the socket registered at Base+q, if q is
	// less than Queues and the frame has at most MaxFrame bytes.
	Base, Queues, MaxFrame int

	// Gated leaves to the kernel all flows but those of [Program.Admit].
	Gated bool
	// Stamp writes the time of arrival over the first 8 bytes of each redirected
	// frame: nanoseconds of CLOCK_MONOTONIC, in the host's byte order, and without the
	// offset of a time namespace.
	Stamp bool
	// Sources limits a group to the senders of [Program.SetGroupSources].
	Sources bool
	// Shared, with a Peer, lets the rule live beside the others for Local, one for
	// each Peer. It comes before the rule that takes any peer.
	Shared bool
	// Roaming says that a flow may change its queue, as on a veth, where the sender chooses.
	// [Program.Forward] then goes by a queue that follows from the sender's address and port.
	Roaming bool
	// Yields leaves to the kernel what it would give to a connected socket. That costs a
	// socket lookup for each frame, and is for a rule without a Peer.
	Yields bool
}

func (r Rule) check(sockets int, hasLocals bool) error {
	var fault string
	switch a := r.Local.Addr(); {
	case a.IsUnspecified() && !hasLocals:
		fault = "Local is a wildcard, and SetLocals has not been called for its VLAN"
	case !a.IsUnspecified() && !a.IsMulticast() && !unicast(a):
		fault = "Local is neither a unicast address nor a group"
	case r.Sources && !a.IsMulticast():
		fault = "Sources is set, and Local is not a group"
	case r.Peer.IsValid() && r.Peer.Addr().Is4() != a.Is4():
		fault = "Local and Peer are of different families"
	case r.MAC[0]&1 != 0 && !a.IsMulticast():
		fault = "MAC is not a unicast address"
	case r.VLAN > maxVLAN:
		fault = fmt.Sprintf("VLAN is over %d", maxVLAN)
	case r.Base < 0 || r.Base >= sockets || r.Queues < 0 || r.Queues > sockets-r.Base:
		fault = fmt.Sprintf("Base and Queues lie outside the %d sockets", sockets)
	case r.MaxFrame < 1:
		fault = "MaxFrame is not positive"
	default:
		return nil
	}
	return fmt.Errorf("%s: %w", fault, unix.EINVAL)
}

func (r Rule) value() steerRule {
	v := steerRule{
		Base: uint32(r.Base), Queues: uint32(r.Queues), MaxFrame: uint32(min(r.MaxFrame, math.MaxInt32)),
		Vlan: r.VLAN, Mac: r.MAC,
		Flags: flag(flagConnected, r.Peer.IsValid()) | flag(flagWildcard, r.Local.Addr().IsUnspecified()) |
			flag(flagGated, r.Gated) | flag(flagStamp, r.Stamp) | flag(flagSources, r.Sources) | flag(flagShared, r.Shared) |
			flag(flagRoaming, r.Roaming) | flag(flagYields, r.Yields),
	}
	if r.Peer.IsValid() {
		v.PeerPort = r.Peer.Port()
		v.Peer, _ = encodeAddr(r.Peer.Addr())
	}
	return v
}

func flag(bit uint16, set bool) uint16 {
	if set {
		return bit
	}
	return 0
}

// canonical returns r without what the program ignores.
func (r Rule) canonical() Rule {
	r.Local, r.Peer = packet.Bare(r.Local), packet.Bare(r.Peer)
	if group := r.Local.Addr(); group.IsMulticast() {
		r.MAC = groupMAC(group)
	}
	return r
}

// besideOthers reports whether r belongs in the map of peers.
func (r Rule) besideOthers() bool { return r.Shared && r.Peer.IsValid() }

func unicast(a netip.Addr) bool {
	return a.IsGlobalUnicast() || a.IsLinkLocalUnicast() || a.IsLoopback()
}

func flowKey(local, peer netip.AddrPort, vlan uint16) steerFlowKey {
	from, _ := encodeAddr(peer.Addr())
	return steerFlowKey{To: ruleKey(local, vlan), From: from, FromPort: uint32(peer.Port())}
}

func ruleKey(local netip.AddrPort, vlan uint16) steerRuleKey {
	addr, ipv6 := encodeAddr(local.Addr())
	return steerRuleKey{Addr: addr, Port: local.Port(), Vlan: vlan, Ipv6: uint32(ipv6)}
}

func encodeAddr(a netip.Addr) (field [16]byte, ipv6 uint16) {
	copy(field[:], a.AsSlice())
	if a.Is6() {
		ipv6 = 1
	}
	return field, ipv6
}
