//go:build go1.27 || purego

package packet

import (
	"encoding/binary"
	"net/netip"
)

// AddrOf leaves out the zone.
func AddrOf(addr netip.Addr) Addr {
	b := addr.As16()
	return Addr{binary.BigEndian.Uint64(b[:]), binary.BigEndian.Uint64(b[8:])}
}
