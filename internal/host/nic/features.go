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
	family := ask(unix.GENL_ID_CTRL, unix.CTRL_CMD_GETFAMILY, nl.NewRtAttr(unix.CTRL_ATTR_FAMILY_NAME, nl.ZeroTerminated("netdev")), unix.CTRL_ATTR_FAMILY_ID)
	if len(family) != 2 {
		return nil
	}
	value := ask(binary.NativeEndian.Uint16(family), netdevGet, nl.NewRtAttr(netdevIfindex, nl.Uint32Attr(uint32(ifindex))), netdevFeatures)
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
	attrs, _ := nl.ParseRouteAttrAsMap(msgs[0][nl.SizeofGenlmsg:])
	return attrs[want].Value
}
