//go:build linux

package connect

import (
	"cmp"
	"math/rand/v2"
	"net/netip"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/packet"
)

func (t *Table) format(p *Path, f packet.Flow) {
	f.ID = uint16(rand.Uint32())
	p.header, p.from = packet.NewTemplate(f), f.Src
	p.labels = t.labeller(f.Src.Addr())
	addr, port := packet.AddrOf(f.Dst.Addr()), f.Dst.Port()
	if f.Src.Addr().Is4() {
		p.header.Aim4(addr, port)
	} else {
		p.header.Aim6(addr, port, p.labels.of(addr, port))
	}
}

func (t *Table) labeller(source netip.Addr) (l labeller) {
	switch {
	case !t.cfg.FlowLabels || !source.Is6():
		return l
	case t.cfg.Label != 0:
		return labeller{set: t.cfg.Label}
	case t.settings.StatelessLabels:
		l.set = 1 << 19
	}
	l.source = hash(packet.AddrOf(source), uint64(t.cfg.Local.Port())) | 1
	return l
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
