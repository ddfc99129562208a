package transport

import (
	"context"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/dgram"
)

// openGroup opens a sender to Options.Group, or its sole member.
func openGroup(o Options, config dgram.Config) (*dgram.Endpoint, error) {
	config.SoleMember = true
	if o.Peer.IsValid() {
		link, err := linkTo(o.Peer.Addr())
		if err != nil {
			return nil, err
		}
		config.Interface = link.Name
		return config.Dial(context.Background(), "udp", netip.AddrPortFrom(o.Group, o.Peer.Port()).String())
	}
	link, err := linkOf(o.Local.Addr())
	if err != nil {
		return nil, err
	}
	config.Interface = link.Name
	return config.Listen(context.Background(), "udp", netip.AddrPortFrom(o.Group, o.Local.Port()).String()) // which joins
}

func linkTo(peer netip.Addr) (*net.Interface, error) {
	routes, err := netlink.RouteGet(peer.AsSlice())
	if err != nil {
		return nil, err
	}
	return net.InterfaceByIndex(routes[0].LinkIndex)
}
