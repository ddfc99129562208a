package layer

import "net/netip"

// KeepOnRing keeps a datagram out of GSO runs, as TransmitComplete does for a layer
// without Options.Report.
const KeepOnRing Flags = 1 << 62

// A Layer may have these shorter ways beside its own methods. One that wraps it does
// not pass them on, so it still sees every datagram.

// Replier spares a server the building and copying of a Dest, which stalls the CPU for
// about as long as a whole Send takes.
type Replier interface {
	// Reply is SendTo.
	Reply(p []byte, peer netip.AddrPort, flags Flags, local netip.Addr, ecn uint8) (seq uint64, err error)
}

// ReplierOf returns l's own Replier, or one that calls SendTo.
func ReplierOf(l Layer) Replier {
	if l, ok := l.(interface{ Replier() Replier }); ok {
		return l.Replier()
	}
	return bySendTo{l}
}

type bySendTo struct{ Layer }

func (l bySendTo) Reply(p []byte, peer netip.AddrPort, flags Flags, local netip.Addr, ecn uint8) (uint64, error) {
	return l.SendTo(p, Dest{Peer: peer, Local: local, ECN: ecn}, flags)
}

// Reader spares a caller that copies one datagram the cost of a Loan.
type Reader interface {
	// Read waits for a datagram, and copies to p as much of it as fits.
	Read(p []byte) (n int, from netip.AddrPort, err error)
}

// ReaderOf returns l's own Reader, or one that calls Receive.
func ReaderOf(l Layer) Reader {
	if l, ok := l.(interface{ Reader() Reader }); ok {
		return l.Reader()
	}
	return ByReceive(l)
}

// ByReceive returns a Reader that calls l's Receive.
func ByReceive(l Layer) Reader { return byReceive{l} }

// ReadAheader keeps datagrams ready when it is asked for fewer than have arrived.
type ReadAheader interface {
	// ReadReady is Reader's Read for the next of those. It is not ok without one.
	ReadReady(p []byte) (n int, from netip.AddrPort, ok bool)
}

type byReceive struct{ Layer }

func (l byReceive) Read(p []byte) (int, netip.AddrPort, error) {
	loan, err := l.Receive(1)
	if err != nil {
		return 0, netip.AddrPort{}, err
	}
	m := &loan.Messages()[0]
	n, from := copy(p, m.Data), m.Peer
	loan.Return()
	return n, from, nil
}

// Segmenter sends a buffer as GSO does.
type Segmenter interface {
	// SendSegments cuts p into datagrams of that size, and sends the first of them at
	// once if it has a better way than SendTo. It returns their bytes, which may be 0.
	// It leaves every error to SendTo.
	SendSegments(p []byte, size int, to Dest) (sent int)
}

// RunSender is for a layer that has Options.Report and packets of its own.
type RunSender interface {
	// SendRun sends the equal-sized datagrams that begin ps as one GSO send, without a
	// copy, if that is their best way. It returns their number, which may be 0, and the
	// last one's seq. Those whose failure it has not reported by then have left.
	SendRun(ps [][]byte, to Dest) (n int, last uint64)
}
