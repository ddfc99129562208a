package connect

import (
	"cmp"
	"hash/maphash"
	"net/netip"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/packet"
)

var labelSeed = maphash.MakeSeed()

func (t *Table) format(p *Path, port uint16) {
	p.flow.Dst = netip.AddrPortFrom(p.flow.Dst.Addr(), port)
	if t.cfg.FlowLabels {
		p.flow.Label = max(1, uint32(maphash.Comparable(labelSeed, [2]netip.AddrPort{p.flow.Src, p.flow.Dst}))>>12)
		if t.settings.StatelessLabels {
			p.flow.Label |= 1 << 19
		}
	}
	p.header = packet.NewHeader(p.flow)
}

func (t *Table) ttl(route host.Route, link *host.Link) uint8 {
	socket, device := t.cfg.TTL4, uint8(0)
	if route.Src.Is6() {
		socket, device = t.cfg.TTL6, link.HopLimit
	}
	if t.cfg.FixedTTL && socket != 0 {
		return socket
	}
	return cmp.Or(route.TTL, device, socket, t.settings.TTL)
}

// groupTTL is 0 for a group whose datagrams the kernel has to send.
func (t *Table) groupTTL(group netip.Addr) uint8 {
	const interfaceLocal = 1
	switch {
	case !t.cfg.Groups:
		return 0
	case group.Is4():
		return t.cfg.GroupTTL4
	case group.As16()[1]&15 <= interfaceLocal:
		return 0
	}
	return t.cfg.GroupTTL6
}

// groupMAC follows RFC 1112 and RFC 2464.
func groupMAC(group netip.Addr) [6]byte {
	a := group.As16()
	if group.Is4() {
		return [6]byte{0x01, 0x00, 0x5e, a[13] & 0x7f, a[14], a[15]}
	}
	return [6]byte{0x33, 0x33, a[12], a[13], a[14], a[15]}
}
