package bpf

import (
	"net/netip"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// There are more destinations than entries in the cache, so they share entries.
func TestCacheKeepsDestinationsAndSourcesApart(t *testing.T) {
	const destinations = 300
	for local, peer := range bothFamilies {
		p, refused := loaded(t), netip.AddrPortFrom(peer.Addr().Next(), peer.Port())
		nettest.Check(t, p.SetSources(0, map[netip.Prefix]bool{netip.PrefixFrom(refused.Addr(), refused.Addr().BitLen()): false}))
		steered, addr := map[netip.AddrPort]bool{}, local.Addr()
		for i := range uint16(destinations) {
			addr = addr.Next()
			steered[netip.AddrPortFrom(addr, local.Port())] = i%2 == 0
			steered[netip.AddrPortFrom(local.Addr(), i)] = i%3 == 0
		}
		for to, ours := range steered {
			if ours {
				nettest.Check(t, p.Steer(rule(to, 0)))
			}
		}
		for to, ours := range steered {
			expect(t, p, to.String(), frame(peer, to, 0, 1), ours)
			expect(t, p, "refused source", frame(refused, to, 0, 1), false)
			expect(t, p, "tagged", frame(peer, to, 64, 1), false)
			expect(t, p, to.String()+" again", frame(peer, to, 0, 1), ours)
		}
	}
}
