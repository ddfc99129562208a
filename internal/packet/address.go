package packet

import "net/netip"

// Bare returns a as a packet's headers have it: without a zone, and not IPv4-mapped.
func Bare(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port())
}
