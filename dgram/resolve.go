package dgram

import (
	"context"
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
	if network != "udp" && network != "udp4" && network != "udp6" {
		return netip.AddrPort{}, fmt.Errorf("%w: use udp, udp4 or udp6", net.UnknownNetworkError(network))
	}
	if address == "" {
		return netip.AddrPort{}, nil
	}
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("%w: use host:port, such as 198.18.0.2:9000 or [2001:db8::2]:9000", err)
	}
	port, err := net.DefaultResolver.LookupPort(ctx, network, service)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("%w: use a port from 0 to 65535, or a service name", err)
	}
	addr, err := resolveHost(ctx, network, host)
	return netip.AddrPortFrom(addr, uint16(port)), err
}

func resolveHost(ctx context.Context, network, host string) (netip.Addr, error) {
	if host == "" {
		return netip.Addr{}, nil
	}
	addr, err := netip.ParseAddr(host)
	switch {
	case err == nil:
		if addr = addr.Unmap(); network == "udp4" && addr.IsUnspecified() {
			return netip.IPv4Unspecified(), nil
		}
		if network == "udp4" && !addr.Is4() || network == "udp6" && addr.Is4() {
			return addr, advice.New(fmt.Sprintf("%s is no %s address: use the network \"udp\"", host, network),
				syscall.EINVAL, &net.AddrError{Err: "no suitable address found", Addr: host})
		}
		return addr, nil
	case strings.Contains(host, ":") || strings.Trim(host, "0123456789.") == "":
		// No name looks like this, so the resolver's error would only mislead.
		return addr, advice.New(fmt.Sprintf("%q is no IP address: write it like 198.18.0.2 or [2001:db8::2]", host),
			syscall.EINVAL, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true})
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip"+strings.TrimPrefix(network, "udp"), host)
	if err != nil {
		return addr, fmt.Errorf("%w: check the name, or use an IP address", err)
	}
	// IPv4 first, as net.ResolveUDPAddr has it.
	first4 := slices.IndexFunc(addrs, func(a netip.Addr) bool { return a.Unmap().Is4() })
	return addrs[max(first4, 0)].Unmap(), nil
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
