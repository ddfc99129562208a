package main

import (
	"encoding/binary"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
)

// testDepth stops the reader while several rings' worth arrive. The kernel must never find
// the ring full, which Dropped would count, and the socket has to hold the rest, in order.
func (b bench) testDepth(t *testing.T) {
	const ring, burst = 64, 200
	b.awaitLink(t)
	b.config.RxRing = ring
	for _, f := range []nettest.Family{nettest.IPv4, nettest.IPv6} {
		e := dgramtest.Listen(t, b.link.Host, b.config, b.local(f))
		b.checkMode(t, e)
		nettest.Check(t, e.SetReadBuffer(4<<20))
		peer := b.peer(t, f)
		nettest.Until(t, "a datagram by the rings", func() bool {
			before := e.Stats().KernelReceived
			return probe(peer, e) && e.Stats().KernelReceived == before
		})
		before := e.Stats()
		for n := range uint32(burst) {
			_, err := peer.WriteTo(binary.BigEndian.AppendUint32(nil, n), e.LocalAddr())
			nettest.Check(t, err)
			if n%window == 0 { // which lets the emulated NIC catch up
				b.awaitLink(t)
			}
		}
		for n := uint32(0); n < burst; {
			data, _ := nettest.Read(t, e)
			if len(data) != 4 { // a late probe
				continue
			}
			if got := binary.BigEndian.Uint32(data); got != n {
				t.Fatalf("datagram %d is %d; %+v", n, got, e.Stats())
			}
			n++
		}
		s := e.Stats()
		if byKernel := s.KernelReceived - before.KernelReceived; s.Dropped != 0 || byKernel == 0 || byKernel >= burst {
			t.Errorf("the stats went from %+v to %+v, want no drop, and both lanes", before, s)
		}
		nettest.Check(t, e.Close())
	}
}
