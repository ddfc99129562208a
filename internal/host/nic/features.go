package nic

import (
	"encoding/binary"
	"fmt"
	"math/bits"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// The feature names that say how an endpoint can run.
const (
	FeatureRedirect    = "redirect"
	FeatureZeroCopy    = "xsk-zerocopy"
	FeatureMultiBuffer = "rx-sg"
)

// featureNames are the kernel's, by bit.
var featureNames = []string{"basic", FeatureRedirect, "ndo-xmit", FeatureZeroCopy, "hw-offload", FeatureMultiBuffer, "ndo-xmit-sg"}

// From linux/netdev.h.
const (
	netdevGet                     = 1
	netdevIfindex, netdevFeatures = 1, 3
)

// Features returns the XDP features that an interface advertises. It returns nil
// if it cannot tell: kernels before 6.3 lack the netdev family.
func Features(ifindex int) []string {
	value := askFamily("netdev", netdevGet, nl.NewRtAttr(netdevIfindex, nl.Uint32Attr(uint32(ifindex))), netdevFeatures)
	if len(value) != 8 {
		return nil
	}
	names := []string{}
	for mask := binary.NativeEndian.Uint64(value); mask != 0; mask &= mask - 1 {
		if bit := bits.TrailingZeros64(mask); bit < len(featureNames) {
			names = append(names, featureNames[bit])
		} else {
			names = append(names, fmt.Sprint("bit-", bit))
		}
	}
	return names
}

// activeOffloads returns the kernel's names of what `ethtool -k` shows as on.
func activeOffloads(ifindex int) (names []string) {
	header := nl.NewRtAttr(unix.ETHTOOL_A_FEATURES_HEADER|unix.NLA_F_NESTED, nil)
	header.AddRtAttr(unix.ETHTOOL_A_HEADER_DEV_INDEX, nl.Uint32Attr(uint32(ifindex)))
	active := askFamily(unix.ETHTOOL_GENL_NAME, unix.ETHTOOL_MSG_FEATURES_GET, header, unix.ETHTOOL_A_FEATURES_ACTIVE)
	// This bit set has no mask, so it lists only the bits that are set.
	bits, _ := nl.ParseRouteAttr(attribute(active, unix.ETHTOOL_A_BITSET_BITS))
	for _, bit := range bits {
		names = append(names, unix.ByteSliceToString(attribute(bit.Value, unix.ETHTOOL_A_BITSET_BIT_NAME)))
	}
	return names
}

// rxBuffers returns what `ethtool -g` shows as "RX Buf Len" and "TCP data split".
func rxBuffers(ifindex int) (size int, split bool) {
	const enabled = 2 // ETHTOOL_TCP_DATA_SPLIT_ENABLED
	header := nl.NewRtAttr(unix.ETHTOOL_A_RINGS_HEADER|unix.NLA_F_NESTED, nil)
	header.AddRtAttr(unix.ETHTOOL_A_HEADER_DEV_INDEX, nl.Uint32Attr(uint32(ifindex)))
	get := func(want uint16) []byte {
		return askFamily(unix.ETHTOOL_GENL_NAME, unix.ETHTOOL_MSG_RINGS_GET, header, want)
	}
	if value := get(unix.ETHTOOL_A_RINGS_RX_BUF_LEN); len(value) == 4 {
		size = int(binary.NativeEndian.Uint32(value))
	}
	state := get(unix.ETHTOOL_A_RINGS_TCP_DATA_SPLIT)
	return size, len(state) == 1 && state[0] == enabled
}

// askFamily is ask for a family that is known by its name.
func askFamily(name string, command uint8, argument *nl.RtAttr, want uint16) []byte {
	id := ask(unix.GENL_ID_CTRL, unix.CTRL_CMD_GETFAMILY, nl.NewRtAttr(unix.CTRL_ATTR_FAMILY_NAME, nl.ZeroTerminated(name)), unix.CTRL_ATTR_FAMILY_ID)
	if len(id) != 2 {
		return nil
	}
	return ask(binary.NativeEndian.Uint16(id), command, argument, want)
}

// ask returns one attribute of the answer to a generic netlink command, or nil. It
// writes the header itself, as nl.Genlmsg reads two bytes past its end.
func ask(family uint16, command uint8, argument *nl.RtAttr, want uint16) []byte {
	const version = 1
	req := nl.NewNetlinkRequest(int(family), 0)
	req.AddRawData(append([]byte{command, version, 0, 0}, argument.Serialize()...))
	msgs, err := req.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil || len(msgs) != 1 {
		return nil
	}
	return attribute(msgs[0][nl.SizeofGenlmsg:], want)
}

// attribute returns the value of one of the netlink attributes in b, or nil.
func attribute(b []byte, want uint16) []byte {
	attrs, _ := nl.ParseRouteAttr(b)
	for _, a := range attrs {
		if a.Attr.Type&^unix.NLA_F_NESTED == want {
			return a.Value
		}
	}
	return nil
}
