//go:build !go1.27 && !purego

package packet

import (
	"net/netip"
	"unsafe"
)

// AddrOf leaves out the zone. It reads the two words that a netip.Addr begins with,
// because As16's way through memory costs as much as building a frame. Package netip
// does not promise that layout: move the build constraint up as the tests pass on
// each release of Go.
func AddrOf(addr netip.Addr) Addr {
	words := (*Addr)(unsafe.Pointer(&addr))
	return Addr{words.Hi, words.Lo}
}
