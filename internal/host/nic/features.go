package nic

import (
	"encoding/binary"
	"fmt"
	"math/bits"

	"github.com/vishvananda/netlink"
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
	netdevVersion, netdevGet      = 1, 1
	netdevIfindex, netdevFeatures = 1, 3
)

// Features returns the XDP features that an interface advertises. It returns nil
// if it cannot tell: kernels before 6.3 lack the netdev family.
func Features(ifindex int) []string {
	family, err := netlink.GenlFamilyGet("netdev")
	if err != nil {
		return nil
	}
	req := nl.NewNetlinkRequest(int(family.ID), 0)
	req.AddRawData(append([]byte{netdevGet, netdevVersion, 0, 0}, nl.NewRtAttr(netdevIfindex, nl.Uint32Attr(uint32(ifindex))).Serialize()...))
	msgs, err := req.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil || len(msgs) != 1 {
		return nil
	}
	attrs, err := nl.ParseRouteAttrAsMap(msgs[0][nl.SizeofGenlmsg:])
	if err != nil || len(attrs[netdevFeatures].Value) != 8 {
		return nil
	}
	names := []string{}
	for mask := binary.NativeEndian.Uint64(attrs[netdevFeatures].Value); mask != 0; mask &= mask - 1 {
		if bit := bits.TrailingZeros64(mask); bit < len(featureNames) {
			names = append(names, featureNames[bit])
		} else {
			names = append(names, fmt.Sprint("bit-", bit))
		}
	}
	return names
}
