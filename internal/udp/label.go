package udp

import (
	"bytes"
	"encoding/binary"
	"sync/atomic"

	"github.com/xdpfab/xdpfab/batch"
)

// kernelLabel is the flow label that the kernel gives a connected IPv6 socket's datagrams.
// It is random, and only a datagram shows it. So one is sent with a request for a timestamp,
// which comes back in the error queue with the datagram's headers.
type kernelLabel struct {
	value  atomic.Uint32
	sends  uint8 // for the user of Send, as is asking
	asking bool
}

// Label returns the kernel's flow label for the peer, or 0 while that is unknown.
func (s *Socket) Label() uint32 { return s.label.value.Load() }

// asksForLabel precedes a send of d. It spares the first, as many sockets have no second,
// and gives up after a few.
func (s *Socket) asksForLabel(d *batch.Datagram) bool {
	const lastTry = 5
	l := &s.label
	if d.Label != 0 || l.sends == lastTry || !s.peer.Addr().Is6() || s.peer.Addr().Is4In6() {
		return false
	}
	l.sends++
	return l.sends > 1 && s.Label() == 0 && d.Control == nil && !s.shared.Load() && s.ownsErrors()
}

// askForLabel makes the next send ask. The answer is there once that has returned, unless
// the datagram waits for its next hop.
func (s *Socket) askForLabel() (readAnswer func()) {
	s.label.asking = true
	return func() {
		s.label.asking = false
		s.readErrors()
	}
}

// noteLabel takes the start of a frame to the peer, whose link header has any length.
func (s *Socket) noteLabel(frame []byte) {
	const destinationAt, labelBits = 24, 1<<20 - 1
	peer, _ := s.Peer()
	at := bytes.LastIndex(frame, peer.Addr().AsSlice()) - destinationAt
	if peer.Addr().Is6() && at >= 0 && frame[at]>>4 == 6 {
		s.label.value.CompareAndSwap(0, binary.BigEndian.Uint32(frame[at:])&labelBits)
	}
}
