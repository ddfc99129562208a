package dgram

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
)

// resolve turns host:port into an address of network. An empty host gives the
// zero Addr.
func resolve(ctx context.Context, network, address string) (netip.AddrPort, error) {
	all, err := resolveAll(ctx, network, address)
	if err != nil {
		return netip.AddrPort{}, err
	}
	return all[0], nil
}

// resolveAll is resolve for each of a name's addresses. Its errors have package net's types.
func resolveAll(ctx context.Context, network, address string) (all []netip.AddrPort, err error) {
	if network != "udp" && network != "udp4" && network != "udp6" {
		return nil, net.UnknownNetworkError(network + ": use udp, udp4 or udp6")
	}
	if address == "" {
		return []netip.AddrPort{{}}, nil
	}
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, withRemedy(err, "use host:port, such as 198.18.0.2:9000 or [2001:db8::2]:9000")
	}
	port, err := net.DefaultResolver.LookupPort(ctx, network, service)
	if err != nil {
		return nil, withRemedy(err, "use a port from 0 to 65535, or a service name")
	}
	addrs, err := resolveHost(ctx, network, host)
	for _, addr := range addrs {
		all = append(all, netip.AddrPortFrom(addr.Unmap(), uint16(port)))
	}
	return all, err
}

func resolveHost(ctx context.Context, network, host string) ([]netip.Addr, error) {
	if host == "" {
		return []netip.Addr{{}}, nil
	}
	addr, err := netip.ParseAddr(host)
	switch addr = addr.Unmap(); {
	case network == "udp4" && addr.IsUnspecified():
		return []netip.Addr{netip.IPv4Unspecified()}, nil
	case network == "udp4" && addr.Is6() || network == "udp6" && addr.Is4():
		return nil, &net.AddrError{Err: fmt.Sprintf("no suitable address found, as it is no %s address: use the network \"udp\"", network), Addr: host}
	case err == nil:
		return []netip.Addr{addr}, nil
	case strings.Contains(host, ":") || strings.Trim(host, "0123456789.") == "":
		// No name looks like this, so the resolver's error would only mislead.
		return nil, &net.DNSError{
			Err: "it is no IP address: write it like 198.18.0.2 or [2001:db8::2]", Name: host, IsNotFound: true, UnwrapErr: syscall.EINVAL,
		}
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip"+strings.TrimPrefix(network, "udp"), host)
	if err != nil {
		return nil, withRemedy(err, "check the name, or use an IP address")
	}
	// IPv4 first, as net.ResolveUDPAddr has it.
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.Unmap().BitLen() - b.Unmap().BitLen() })
	return addrs, nil
}

// withRemedy adds to the text of an error of package net, and keeps its type.
func withRemedy(err error, remedy string) error {
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		dns = new(*dns) // concurrent lookups may share it
		dns.Err += ": " + remedy
		return dns
	}
	if addr, ok := errors.AsType[*net.AddrError](err); ok {
		return &net.AddrError{Err: addr.Err + ": " + remedy, Addr: addr.Addr}
	}
	return advice.Add(err, remedy)
}

// orLoopback gives an unspecified peer the meaning that it has for net.Dial.
func orLoopback(addr netip.Addr, network string) netip.Addr {
	switch {
	case addr.IsValid() && !addr.IsUnspecified():
		return addr
	case addr.Is6() || network == "udp6":
		return netip.IPv6Loopback()
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}
