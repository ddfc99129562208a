// Package cmsg reads and writes the control messages of Linux's UDP sockets,
// without allocating.
//
// It serves both sides of that interface. Put, Describe, Select and Parse play the kernel's part
// towards a caller of an endpoint's Msg and Batch methods. The rest, in
// socket.go, plays the application's part towards a kernel socket.
package cmsg

import "net/netip"

// DescriptionRoom is enough for what Describe writes.
const DescriptionRoom = 128

// Kinds is a set of the options that turn a control message on, among those that the
// endpoint or its rings have to know of.
type Kinds uint16

// The members of Kinds.
const (
	Info4 Kinds = 1 << iota
	TTL4
	Class4
	Errors4
	Info6
	TTL6
	Class6
	Errors6
	Stamps
	Others // any that only the kernel gives
)

// Control is what the control messages of a send ask for.
type Control struct {
	Local    netip.Addr // the source address
	Index    int        // of the interface, or 0
	Segment  int        // UDP_SEGMENT's size, or 0
	TTL      uint8      // or 0
	Class    uint8      // the TOS or traffic class
	HasClass bool
	// Raw is all of them, for the kernel. Parse leaves it nil.
	Raw []byte

	v4, v6  bool // the levels of the TTL and the class
	foreign bool // there is something that the fields above do not hold
}

// Simple reports whether c has nothing but PKTINFO, ECN bits and UDP_SEGMENT.
func (c *Control) Simple() bool { return !c.foreign && c.TTL == 0 && c.Class <= ecnMask }

// FitsHeader reports whether the fields say all that the kernel would do for that peer.
func (c *Control) FitsHeader(peer netip.Addr) bool {
	return !c.foreign && (!c.v4 || peer.Is4()) && (!c.v6 || peer.Is6())
}

const ecnMask = 3
