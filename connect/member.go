package connect

import (
	"encoding/binary"
	"net/netip"
)

// bondHash is a bond's choice of a member for the flows of one path. It reproduces the
// kernel's bond_xmit_hash, which reads addresses and ports in this machine's byte order.
type bondHash struct {
	members          []int  // in the bond's order, with 0 for one without the fast path
	ethernet         uint32 // what the Ethernet header adds
	addresses, ports bool   // they count too
}

func (b *bondHash) member(from, to netip.AddrPort) int {
	return b.members[b.sum(from, to)%uint32(len(b.members))]
}

func (b *bondHash) sum(from, to netip.AddrPort) uint32 {
	if !b.addresses {
		return b.ethernet
	}
	sum := b.ethernet ^ fold(from.Addr()) ^ fold(to.Addr())
	if b.ports {
		var ports [4]byte
		binary.BigEndian.PutUint32(ports[:], uint32(from.Port())<<16|uint32(to.Port()))
		sum ^= binary.NativeEndian.Uint32(ports[:])
	}
	sum ^= sum >> 16
	sum ^= sum >> 8
	if b.ports {
		sum >>= 1 // as ports are mostly even
	}
	return sum
}

// fold is the exclusive or of an address's words.
func fold(addr netip.Addr) (sum uint32) {
	bytes := addr.As16()
	if addr.Is4() {
		return binary.NativeEndian.Uint32(bytes[12:])
	}
	for at := 0; at < len(bytes); at += 4 {
		sum ^= binary.NativeEndian.Uint32(bytes[at:])
	}
	return sum
}
