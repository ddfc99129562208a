package main

import (
	"net"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/conformance"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
)

func (b bench) testConformance(t *testing.T) {
	b.awaitLink(t)
	// Held open, because each attach and detach can reset the NIC.
	dgramtest.Listen(t, b.link.Host, b.config, b.local(nettest.IPv4))
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		conformance.Run(t, conformance.Env{
			Config: b.config,
			Local:  b.local(f).Addr(),
			Stride: 37, // testPayloads has every size
			Do:     b.link.Host.Do,
			Peer:   func(t testing.TB) net.PacketConn { return b.peer(t, f) },
			Check:  b.checkMode,
		})
	})
}
