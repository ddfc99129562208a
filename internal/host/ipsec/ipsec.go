// Package ipsec says which peers' UDP the host's IPsec policies govern. The
// fast path would bypass those policies, so it leaves such peers to the kernel.
package ipsec

import (
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Everyone returns all addresses of both families.
func Everyone() []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
}

// Peers lists, for the calling thread's namespace, the sources of inbound or the
// destinations of outbound policies. It reads the messages itself because
// netlink.XfrmPolicy guesses an address's family from its zeros.
func Peers(dir netlink.Dir) ([]netip.Prefix, error) {
	req := nl.NewNetlinkRequest(nl.XFRM_MSG_GETPOLICY, unix.NLM_F_DUMP)
	req.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	msgs, err := req.Execute(unix.NETLINK_XFRM, nl.XFRM_MSG_NEWPOLICY)
	if errors.Is(err, unix.EPROTONOSUPPORT) { // built without xfrm
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if blocks, err := blocksByDefault(dir); blocks || err != nil {
		return Everyone(), err
	}
	var governed []netip.Prefix
	for _, m := range msgs {
		policy := nl.DeserializeXfrmUserpolicyInfo(m)
		sel := policy.Sel
		if netlink.Dir(policy.Dir) != dir || sel.Proto != 0 && sel.Proto != unix.IPPROTO_UDP {
			continue
		}
		raw, bits := sel.Saddr, sel.PrefixlenS
		if dir == netlink.XFRM_DIR_OUT {
			raw, bits = sel.Daddr, sel.PrefixlenD
		}
		addr := netip.AddrFrom16(raw)
		if sel.Family == unix.AF_INET {
			addr = netip.AddrFrom4([4]byte(raw[:]))
		}
		prefix, err := addr.Prefix(int(bits))
		if err != nil {
			return nil, err
		}
		governed = append(governed, prefix)
	}
	return governed, nil
}

// blocksByDefault reports "ip xfrm policy setdefault DIR block".
func blocksByDefault(dir netlink.Dir) (bool, error) {
	const getDefault, block = 0x28, 1 // XFRM_MSG_GETDEFAULT, XFRM_USERPOLICY_BLOCK
	const in, out = 0, 2              // in struct xfrm_userpolicy_default
	field := in
	if dir == netlink.XFRM_DIR_OUT {
		field = out
	}
	req := nl.NewNetlinkRequest(getDefault, 0)
	req.AddRawData(make([]byte, 4))
	msgs, err := req.Execute(unix.NETLINK_XFRM, getDefault)
	if errors.Is(err, unix.EINVAL) { // before Linux 5.16 there is no default to set
		return false, nil
	}
	return len(msgs) == 1 && len(msgs[0]) > field && msgs[0][field] == block, err
}
