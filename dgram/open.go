package dgram

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"

	"github.com/xdpfab/xdpfab/internal/framed"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/inspect"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// Dial returns an endpoint connected to address, with the zero Config. The
// network is "udp", "udp4" or "udp6", and address is as for [net.Dial].
func Dial(network, address string) (*Endpoint, error) {
	return Config{}.Dial(context.Background(), network, address)
}

// Listen returns an unconnected endpoint bound to address, with the zero Config.
// Its arguments are as for [net.ListenPacket].
func Listen(network, address string) (*Endpoint, error) {
	return Config{}.Listen(context.Background(), network, address)
}

// Dial returns an endpoint connected to address. Like [net.Dial] it succeeds when the peer is down. Of a name's addresses it
// takes the first that this host has a route to, IPv4 before IPv6. ctx bounds the call, not the endpoint.
func (c Config) Dial(ctx context.Context, network, address string) (*Endpoint, error) {
	peers, err := resolveAll(ctx, network, address)
	if err == nil && peers[0].Port() == 0 {
		err = invalid(fmt.Sprintf("address %q has no port to send to: use host:port, such as 198.18.0.2:9000", address))
	}
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	var first error
	for _, peer := range peers {
		e, err := c.dial(ctx, network, peer)
		if err == nil {
			return e, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

func (c Config) dial(ctx context.Context, network string, peer netip.AddrPort) (*Endpoint, error) {
	peer = netip.AddrPortFrom(orLoopback(peer.Addr(), network), peer.Port())
	e, err := c.open(ctx, c.options(network, c.LocalAddr, peer))
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Source: udpAddr(c.LocalAddr), Addr: udpAddr(peer), Err: withNetTypes("connect", peer, err)}
	}
	return e, nil
}

// Listen returns an unconnected endpoint bound to address. A multicast address
// joins that group. ctx bounds the call, not the endpoint.
//
// As in package net, 224.0.0.0, ff02:: and the like name no group. They give a wildcard
// with SO_REUSEADDR.
func (c Config) Listen(ctx context.Context, network, address string) (*Endpoint, error) {
	local, err := resolve(ctx, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	e, err := c.open(ctx, c.options(network, local, netip.AddrPort{}))
	if err != nil {
		addr := net.UDPAddrFromAddrPort(local)
		return nil, &net.OpError{Op: "listen", Net: network, Addr: addr, Err: withNetTypes("bind", local, err)}
	}
	return e, nil
}

func (c Config) open(ctx context.Context, opts layer.Options) (*Endpoint, error) {
	if err := cmp.Or(c.check(opts), ctx.Err()); err != nil {
		return nil, err
	}
	e := &Endpoint{network: opts.Network, linger: cmp.Or(c.Linger, defaultLinger), levels: TransmitComplete, unused: c.unused(opts.Adopt != nil)}
	var inner layer.Layer
	plain := func(o layer.Options) (layer.Layer, error) {
		conn, err := openBase(ctx, o)
		if err != nil {
			return nil, err
		}
		e.base = conn
		inner, err = c.captured(conn)
		return inner, err
	}
	open := plain
	if c.Framed {
		e.levels, e.header = allLevels, wire.HeaderSize
		open = func(o layer.Options) (layer.Layer, error) { return framed.Open(o, c.framing(), plain) }
	}
	top, err := open(opts)
	if err != nil {
		return nil, err
	}
	inspect.Cover(inner, top)
	return e.stack(top), nil
}

func (c Config) options(network string, local, peer netip.AddrPort) layer.Options {
	return layer.Options{
		Network: network, Local: local, Peer: peer,
		RequireXDP: c.Path == PathXDP, KernelOnly: c.Path == PathKernel,
		NoZeroCopy: c.NoZeroCopy, TrustZeroCopy: c.TrustZeroCopy,
		Interface: c.Interface, Queues: c.Queues, RxRing: c.RxRing, TxRing: c.TxRing, Endpoints: c.Endpoints,
		Completions: cmp.Or(c.Completions, defaultCompletions), MaxDelay: c.MaxDelay, Spin: c.Spin,
		Mark: c.Mark, TOS: c.TOS, TTL: c.TTL, DontFragment: c.DontFragment,
		Obey: c.Firewall == FirewallObey, BusyPoll: c.BusyPoll, ReusePort: c.ReusePort,
		SoleMember: c.SoleMember, Timestamps: c.Timestamps, Pin: c.Pin, Coalesce: c.Coalesce,
	}
}
