// Package sources says which source addresses the fast path may accept. One
// that the kernel would refuse or treat specially is left to the kernel, which
// then decides: a needless refusal costs speed, never a datagram.
package sources

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/internal/host/ipsec"
)

var martians = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("127.0.0.0/8"),
	netip.MustParsePrefix("224.0.0.0/4"),
	netip.MustParsePrefix("255.255.255.255/32"),
	netip.MustParsePrefix("::/128"),
	netip.MustParsePrefix("::1/128"),
	netip.MustParsePrefix("ff00::/8"),
	netip.MustParsePrefix("::ffff:0:0/96"),
}

// For returns the verdicts for datagrams that arrive on an interface of the
// calling thread's network namespace, in the form of bpf's SetSources. They
// depend on addresses, routes, routing rules, rp_filter and IPsec policies.
func For(ifindex int) (verdicts map[netip.Prefix]bool, err error) {
	for range 10 {
		if verdicts, err = read(ifindex); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the host's source filters: %w", err)
	}
	return verdicts, nil
}

func read(ifindex int) (map[netip.Prefix]bool, error) {
	verdicts, err := reversePath(ifindex)
	if err != nil {
		return nil, err
	}
	own, err := ownAddresses()
	if err != nil {
		return nil, err
	}
	protected, err := ipsec.Peers(netlink.XFRM_DIR_IN)
	if err != nil {
		return nil, err
	}
	refused := map[netip.Prefix]bool{}
	for _, list := range [][]netip.Prefix{martians, own, protected} {
		for _, p := range list {
			refused[p] = true
		}
	}
	// These refusals are absolute, so no longer prefix may overrule one.
	for p := range verdicts {
		for bits := range p.Bits() {
			if refused[netip.PrefixFrom(p.Addr(), bits).Masked()] {
				delete(verdicts, p)
				break
			}
		}
	}
	for p := range refused {
		verdicts[p] = false
	}
	return verdicts, nil
}

// everything is the prefix of length zero.
func everything(family int) netip.Prefix {
	if family == netlink.FAMILY_V4 {
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
}

func toPrefix(n *net.IPNet, family int) netip.Prefix {
	if n == nil {
		return everything(family)
	}
	addr, _ := netip.AddrFromSlice(n.IP)
	if family == netlink.FAMILY_V4 {
		addr = addr.Unmap()
	}
	bits, _ := n.Mask.Size()
	if p, err := addr.Prefix(bits); err == nil && p.IsValid() {
		return p
	}
	return everything(family)
}
