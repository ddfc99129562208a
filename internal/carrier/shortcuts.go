package carrier

import "net/netip"

// KeepOnRing keeps a datagram out of GSO runs, as TransmitComplete does for a carrier
// without Options.Report.
const KeepOnRing Flags = 1 << 62

// A Carrier may have these shorter ways beside its own methods. A layer that wraps one
// does not pass them on, so it still sees every datagram.

// Replier spares a server the building and copying of a Dest, which stalls the CPU for
// about as long as a whole Send takes.
type Replier interface {
	// Reply is SendTo.
	Reply(p []byte, peer netip.AddrPort, flags Flags, local netip.Addr, ecn uint8) (seq uint64, err error)
}

// ReplierOf returns c's Replier, or nil.
func ReplierOf(c Carrier) Replier {
	if c, ok := c.(interface{ replier() Replier }); ok {
		return c.replier()
	}
	return nil
}

// Segmenter sends a buffer as GSO does.
type Segmenter interface {
	// SendSegments cuts p into datagrams of that size, and sends the first of them at
	// once if it has a better way than SendTo. It returns their bytes, which may be 0.
	// It leaves every error to SendTo.
	SendSegments(p []byte, size int, to Dest) (sent int)
}

// ReadAheader keeps datagrams ready when Receive is asked for fewer than have arrived.
type ReadAheader interface {
	// ReadReady copies the next of those to p. Without one, it leaves all to Receive.
	ReadReady(p []byte) (n int, from netip.AddrPort, ok bool)
}
