package endpoint

import (
	"cmp"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/advice"
)

// usualMTU stands in where neither the path's nor the interface's can be had.
const usualMTU = 1500

// GuessPath is Router.Lookup without a routing table. mtu may be 0.
func GuessPath(peer netip.AddrPort, local netip.Addr, mtu int) *connect.Path {
	path := &connect.Path{Peer: peer, MaxPayload: MaxPayload(peer.Addr(), cmp.Or(mtu, usualMTU))}
	switch {
	case !local.IsValid() || local.IsUnspecified() || local.IsMulticast() || local == limitedBroadcast:
	case local.Is4() != peer.Addr().Is4():
		path.Err = advice.Add(syscall.EADDRNOTAVAIL, fmt.Sprintf("cannot send to %v from %v: use an address of the same family", peer.Addr(), local))
	default:
		path.Source = local.WithZone("")
	}
	return path
}

// MaxPayload is the most that an MTU takes in the address's family.
func MaxPayload(family netip.Addr, mtu int) int {
	if family.Is4() {
		return min(mtu, 65535) - 28
	}
	return min(mtu, 65535+40) - 48
}
