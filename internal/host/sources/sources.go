// Package sources says which source addresses the fast path may accept. One
// that the kernel would refuse or treat specially is left to the kernel, which
// then decides: a needless refusal costs speed, never a datagram.
package sources

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/internal/host"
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

// Verdicts say which sources of the datagrams on one interface may take the fast
// path. Nobody may change them.
type Verdicts struct {
	// Prefixes is in the form of bpf's SetSources.
	Prefixes map[netip.Prefix]bool
	// why4 and why6 are set where a whole family is left to the kernel.
	why4, why6 string
}

// None leaves every source to the kernel.
func None(why string) *Verdicts {
	return &Verdicts{map[netip.Prefix]bool{everything(netlink.FAMILY_V4): false, everything(netlink.FAMILY_V6): false}, why, why}
}

// Refuses says why datagrams from addr are left to the kernel, or returns "". An
// unspecified addr stands for the ordinary sources of its family.
func (v *Verdicts) Refuses(addr netip.Addr) string {
	why := v.why6
	if addr.Is4() {
		why = v.why4
	}
	if why != "" || addr.IsUnspecified() {
		return why
	}
	if longestMatch(v.Prefixes, addr.WithZone(""), addr.BitLen()) {
		return ""
	}
	return fmt.Sprintf("the kernel has to judge datagrams from %v, for rp_filter or an IPsec policy: see `ip route get %[1]v` and `ip xfrm policy`", addr)
}

// longestMatch returns the verdict of addr's longest prefix of at most that many bits.
func longestMatch(verdicts map[netip.Prefix]bool, addr netip.Addr, bits int) bool {
	for ; bits >= 0; bits-- {
		if allowed, found := verdicts[netip.PrefixFrom(addr, bits).Masked()]; found {
			return allowed
		}
	}
	return true
}

// For returns the verdicts for an interface of the calling thread's network
// namespace. They depend on addresses, routes, routing rules, rp_filter and IPsec
// policies.
func For(ifindex int) (*Verdicts, error) { return with(new(ipsec.Cache), ifindex) }

// ForHost is For in h's namespace, with the policies that h knows.
func ForHost(h *host.Host, ifindex int) (*Verdicts, error) {
	h.Sync()
	return with(&h.IPsec, ifindex)
}

func with(policies *ipsec.Cache, ifindex int) (*Verdicts, error) {
	v, err := host.Whole(func() (*Verdicts, error) { return read(policies, ifindex) })
	if err != nil {
		return nil, fmt.Errorf("read the host's source filters: %w", err)
	}
	return v, nil
}

func read(policies *ipsec.Cache, ifindex int) (*Verdicts, error) {
	verdicts, plain, err := reversePath(ifindex)
	if err != nil {
		return nil, err
	}
	own, err := ownAddresses()
	if err != nil {
		return nil, err
	}
	protected, err := policies.Peers(netlink.XFRM_DIR_IN)
	if err != nil {
		return nil, err
	}
	refused := map[netip.Prefix]bool{}
	for _, list := range [][]netip.Prefix{martians, own, protected} {
		for _, p := range list {
			refused[p] = true
		}
	}
	diverted := map[int]bool{}
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		if diverted[family], err = divertsLocal(family); err != nil {
			return nil, err
		} else if diverted[family] {
			refused[everything(family)] = true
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
	// A router's many routes mostly repeat the verdict of its default route.
	for p, allowed := range verdicts {
		if longestMatch(verdicts, p.Addr(), p.Bits()-1) == allowed {
			delete(verdicts, p)
		}
	}
	for p := range refused {
		verdicts[p] = false
	}
	v := &Verdicts{Prefixes: verdicts}
	if !plain {
		v.why4 = "the kernel has to judge every IPv4 source, as rp_filter is on and there are routing rules: see `ip rule`"
	}
	const policy = "an inbound IPsec policy covers every source: see `ip xfrm policy`"
	if refused[everything(netlink.FAMILY_V4)] {
		v.why4 = policy
	}
	if refused[everything(netlink.FAMILY_V6)] {
		v.why6 = policy
	}
	const rule = "the kernel has to receive, as the routing rules may not lead to the table local: see `ip rule`"
	if diverted[netlink.FAMILY_V4] {
		v.why4 = rule
	}
	if diverted[netlink.FAMILY_V6] {
		v.why6 = rule
	}
	return v, nil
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
