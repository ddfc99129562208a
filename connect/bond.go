//go:build linux

package connect

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/packet"
)

// outlets is how frames leave through an interface with the fast path.
type outlets struct {
	maxFrame  int   // 0 if the kernel has to send
	members   []int // as in bondHash; nil without a bond
	policy    host.HashPolicy
	noCarrier bool // the bond has yet to notice that its active member is cut off
}

// outletsOf remembers its answer for the epoch, as a bond's takes a reading of /proc.
func (t *Table) outletsOf(link *host.Link) outlets {
	fast := t.fast[link.Index]
	if len(fast) == 0 || fast[0] != 0 {
		return outlets{maxFrame: fast[0]}
	}
	o, known := t.bonds[link.Index]
	if bond := t.host.BondOf(link); !known && bond != nil {
		o = bondOutlets(bond.Bond.Policy, t.host.Senders(bond), fast)
		t.bonds[link.Index] = o
	}
	return o
}

// bondOutlets takes the longest frame of each member that has the fast path.
func bondOutlets(policy host.HashPolicy, senders []*host.Link, fast map[int]int) outlets {
	o := outlets{policy: policy, members: make([]int, len(senders))}
	for i, m := range senders {
		o.noCarrier = o.noCarrier || !m.Carrier
		maxFrame := fast[m.Index]
		if maxFrame == 0 {
			continue
		}
		o.members[i] = m.Index
		if o.maxFrame == 0 || maxFrame < o.maxFrame {
			o.maxFrame = maxFrame
		}
	}
	return o
}

func (o outlets) chooseMember(p *Path, f packet.Flow) {
	if o.members == nil {
		return
	}
	hash := newBondHash(o.policy, o.members, f)
	p.Member = hash.member(f.Src, f.Dst)
	if hash.addresses && len(o.members) > 1 {
		p.bond = hash
	}
}

// newBondHash leaves the VLAN's tag out of the EtherType, as a bond gets it beside the frame.
func newBondHash(policy host.HashPolicy, members []int, f packet.Flow) *bondHash {
	b := &bondHash{members: members, addresses: policy == host.Layer23 || policy == host.Layer34, ports: policy == host.Layer34}
	switch policy {
	case host.Layer2, host.Layer23:
		b.ethernet = unix.ETH_P_IPV6
		if f.Src.Addr().Is4() {
			b.ethernet = unix.ETH_P_IP
		}
		b.ethernet ^= uint32(f.SrcMAC[5] ^ f.DstMAC[5])
	case host.VLANSourceMAC:
		vendor, device := binary.BigEndian.Uint32(f.SrcMAC[:])>>8, binary.BigEndian.Uint32(f.SrcMAC[2:])&0xffffff
		b.ethernet = uint32(f.VLAN) ^ vendor ^ device
	}
	return b
}
