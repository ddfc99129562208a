package fastpath

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host"
)

// MembersOf returns those of the bond that link is, or is a VLAN on. Each has a program and
// sockets of its own, as frames arrive as the member's.
func MembersOf(h *host.Host, link *host.Link) []*host.Link {
	if bond := h.BondOf(link); bond != nil {
		return h.Members(bond)
	}
	return nil
}

// HooksOf returns the interfaces that have link's programs, if it has any.
func HooksOf(h *host.Host, link *host.Link) []*host.Link {
	if members := MembersOf(h, link); members != nil {
		return members
	}
	if link.VLAN != 0 && link.Parent != 0 {
		if parent, err := h.Link(link.Parent); err == nil {
			link = parent
		}
	}
	return []*host.Link{link}
}

// checkBond returns why the bond rules out a fast path on the member, which may be nil.
func checkBond(bond, member *host.Link) error {
	var why string
	switch mode := bond.Bond.Mode; {
	case mode != host.ActiveBackup && mode != host.LACP:
		why = fmt.Sprintf("%s is a bond in the mode %v, whose work AF_XDP would bypass: use active-backup or 802.3ad, or the kernel path", bond.Name, mode)
	case bond.XDP:
		why = fmt.Sprintf("the bond %s has an XDP program, which excludes one on its members: see `ip link show %s`", bond.Name, advice.Quote(bond.Name))
	case member == nil:
		why = fmt.Sprintf("the bond %s has no members: add one with `ip link set NIC master %s`", bond.Name, advice.Quote(bond.Name))
	case member.Master != bond.Index || member.Life.Ended.Load():
		why = fmt.Sprintf("%s has left the bond %s", member.Name, bond.Name)
	default:
		return nil
	}
	return advice.New(why, unix.EOPNOTSUPP)
}

// memberIndex is that of r.Member, or 0.
func (r *Request) memberIndex() int {
	if r.Member == nil {
		return 0
	}
	return r.Member.Index
}
