package main

import (
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
)

// testReusePort has two workers on one port. Each flow has to keep to one of them,
// on the rings, and each worker's answers have to leave by its own ring.
func (b bench) testReusePort(t *testing.T) {
	const flows, rounds = 24, 3
	b.awaitLink(t)
	b.config.ReusePort = true
	first := dgramtest.Listen(t, b.link.Host, b.config, b.local(nettest.IPv4))
	workers := []*dgram.Endpoint{first, dgramtest.Listen(t, b.link.Host, b.config, nettest.AddrPort(first.LocalAddr()))}
	var peers []net.PacketConn
	for flow := range flows {
		from := rig.Crowd.Addr().As4()
		copy(from[2:], payload(2, byte(flow)))
		peers = append(peers, peerAt(t, netip.AddrFrom4(from)))
	}

	kernel, workerOf := nettest.Counters(t, b.link.Host), slices.Repeat([]int{-1}, flows)
	for range rounds {
		for flow, peer := range peers {
			_, err := peer.WriteTo([]byte{byte(flow)}, first.LocalAddr())
			nettest.Check(t, err)
		}
		seen := map[byte]bool{}
		nettest.Until(t, "every flow has reached a worker", func() bool {
			for w, e := range workers {
				_, err := e.TryRecv(func(m dgram.Message) {
					flow := m.Data[0]
					if seen[flow] || workerOf[flow] == 1-w {
						t.Errorf("flow %d came twice, or changed its worker", flow)
					}
					seen[flow], workerOf[flow] = true, w
				})
				nettest.Check(t, err)
			}
			return len(seen) == flows
		})
	}
	if after := nettest.Counters(t, b.link.Host); after != kernel {
		t.Errorf("the kernel's UDP counters went from %+v to %+v", kernel, after)
	}
	if !slices.Contains(workerOf, 0) || !slices.Contains(workerOf, 1) {
		t.Errorf("the flows went to the workers %v", workerOf)
	}
	for _, e := range workers {
		b.checkMode(t, e)
		peer, sizes := b.peer(t, nettest.IPv4), span(1, window, 1)
		// Attaching may have reset the link, and the kernel sends until it knows the next hop again.
		var before dgram.Stats
		nettest.Until(t, "a datagram on the worker's ring", func() bool {
			_, err := e.WriteTo(payload(1, outbound), peer.LocalAddr())
			nettest.Check(t, err)
			expect(t, peer, []int{1}, outbound)
			before = dgramtest.Settled(t, e)
			return before.KernelSent < before.Transmitted
		})
		for _, size := range sizes {
			_, err := e.WriteTo(payload(size, outbound), peer.LocalAddr())
			nettest.Check(t, err)
		}
		expect(t, peer, sizes, outbound)
		if s := dgramtest.Settled(t, e); s.KernelSent != before.KernelSent {
			t.Errorf("the kernel sent for a worker: %+v", s)
		}
	}
}
