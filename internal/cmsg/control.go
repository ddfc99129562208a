// Package cmsg reads and writes the control messages of Linux's UDP sockets,
// without allocating.
//
// It serves both sides of that interface. Put and Parse play the kernel's part
// towards a caller of an endpoint's ReadBatch and WriteBatch. The rest, in
// socket.go, plays the application's part towards a kernel socket.
package cmsg

import "net/netip"

// Control is what the control messages of a send ask for.
type Control struct {
	Local   netip.Addr // the source address
	ECN     uint8
	Segment int // UDP_SEGMENT's size, or 0
}
