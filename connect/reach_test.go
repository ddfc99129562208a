package connect

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestPeersBehindOneGatewayShareAPath(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		w := newTwin(t, family, labelled, "route add default via GW1 mtu 1400; rule add dport 53 lookup 7")
		w.share()
		for n := range 1 << 16 {
			if p := w.Lookup(netip.AddrPortFrom(w.far(n), uint16(1000+n%999)), netip.Addr{}); p.Direct == 0 || p.MaxPayload != family.MaxPayload(1400) {
				t.Fatalf("peer %d has the path %+v", n, p)
			}
		}
		if n := len(w.cache.clock); n > crowd+2 {
			t.Fatalf("one route takes %d entries", n)
		}
	})
}

func TestSharedPathsFollowRandomChanges(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		w := newTwin(t, family, labelled, "route add default via GW1; route add default via GW3 table 7 hoplimit 7")
		w.share()
		random := rand.New(rand.NewPCG(1, uint64(family)))
		var undo []string
		for round := range 60 {
			free := random.IntN(9)
			block, gateway := w.block(random.IntN(1024)>>free<<free, free), 1+random.IntN(3)
			change := []string{
				fmt.Sprintf("route add %s via GW%d metric %d hoplimit %[3]d", block, gateway, 100-round),
				fmt.Sprintf("route add %s via GW%d metric %d table 7", block, gateway, 100-round),
				fmt.Sprintf("route add unreachable %s metric %d", block, 100-round),
				fmt.Sprintf("route add %s metric %d nexthop via GW2 nexthop via GW3", block, 100-round),
				fmt.Sprintf("rule add to %s lookup 7 pref %d", block, 100-round),
				fmt.Sprintf("rule add dport %d-%d lookup 7 pref %d", 1+round, 3+round, 100-round),
			}[random.IntN(6)]
			if undo = append(undo, strings.Replace(change, "add", "del", 1)); round%4 == 3 {
				change, undo = change+";"+undo[0], undo[1:]
			}
			w.ip(change)
			for range 100 {
				w.agree(netip.AddrPortFrom(w.far(random.IntN(1024)), uint16(1+random.IntN(100))))
			}
		}
	})
}

func TestSharedPathsChooseTheKernelsIPv6Source(t *testing.T) {
	w := newTwin(t, nettest.IPv6, labelled, `route add default via GW1
		addr add 2001:db8:ffff::100/120 dev veth0 nodad noprefixroute; addr add 2001:db8:ffff::300/120 dev veth0 nodad noprefixroute
		addrlabel add prefix 2001:db8::1/128 label 77; addrlabel add prefix 2001:db8:ffff::840/122 label 77`)
	w.share()
	sources := map[netip.AddrPort]bool{}
	for n := 1; n < 4096; n += 8 {
		w.agree(netip.AddrPortFrom(w.far(n), 9))
		sources[w.lookUp(n).From()] = true
	}
	if len(sources) != 3 {
		t.Fatalf("the sources are %v", sources)
	}
}

func TestAnIPsecPolicySplitsASharedPath(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		w := newTwin(t, family, labelled, "route add default via GW1")
		w.share()
		w.ip("xfrm policy add dst " + w.block(64, 4) + " dir out action block")
		nettest.Until(t, "the policies are read", func() bool { return w.lookUp(0).Direct > 0 })
		for n := range 256 {
			if direct := w.lookUp(n).Direct > 0; direct == (n>>4 == 4) {
				t.Fatalf("peer %d is Direct: %v", n, direct)
			}
		}
	})
}

func TestAChangeInvalidatesOnlyWhereItApplies(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		w := newTwin(t, family, labelled, "route add default via GW1")
		near, apart := w.lookUp(1), w.lookUp(300)
		holds := func(p *Path) bool { return w.stillHolds(p) }
		w.ip("route add " + w.block(0, 8) + " via GW2")
		if holds(near) || !holds(apart) {
			t.Errorf("after a new route, the path inside holds: %v, and that outside: %v", holds(near), holds(apart))
		}
		near = w.lookUp(1)
		if w.host.NewPathMTU(w.far(1)); holds(near) || !holds(apart) {
			t.Errorf("after an ICMP error, its peer's path holds: %v, and another: %v", holds(near), holds(apart))
		}
		w.host.NewPathMTU(w.far(300))
		for range 1000 {
			w.host.NewPathMTU(w.far(1))
		}
		if holds(apart) {
			t.Error("a change was forgotten among later ones")
		}
	})
}

// A path MTU that another socket learns is announced by nothing.
func TestAPathMTUStaysWithItsPeer(t *testing.T) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		t.Parallel()
		r := nettest.Routed(t, testenv.Options{})
		nettest.Check(t, r.RouterB.SetMTU(1300))
		table := nettest.In(t, r.A.Host, func() (*Table, error) { return Open(Config{Local: family.Addr(r.A, 7)}) })
		t.Cleanup(table.Close)
		w, peer := &twin{TB: t, Table: table, family: family}, family.Addr(r.B, 9)
		w.share()
		fits := func(addr netip.Addr) int { return table.Lookup(netip.AddrPortFrom(addr, 9), netip.Addr{}).MaxPayload }
		fits(peer.Addr().Next())
		other := nettest.In(t, r.A.Host, func() (*net.UDPConn, error) { return net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(peer)) })
		t.Cleanup(func() { nettest.Check(t, other.Close()) })
		nettest.Until(t, "the path MTU is seen", func() bool {
			_, _ = other.Write(make([]byte, 1400))
			if got := fits(peer.Addr().Next()); got != family.MaxPayload(1500) {
				t.Fatalf("the next address takes %d bytes", got)
			}
			return fits(peer.Addr()) == family.MaxPayload(1300)
		})
	})
}

func TestARedirectStaysWithItsPeer(t *testing.T) {
	for name, first := range map[string]bool{"the first of a block": true, "one among others": false} {
		t.Run(name, func(t *testing.T) {
			w := newTwin(t, nettest.IPv4, labelled, "route add default via GW1", "ipv4/conf/all/accept_redirects=1")
			w.share()
			hop := func(n int) string { return w.lookUp(n).NextHop.String() }
			if !first {
				hop(0)
			}
			w.redirect(w.frame(netip.AddrPortFrom(w.far(1<<16-1), 9)), w.far(5), "198.18.0.102")
			nettest.Until(t, "the redirect is seen", func() bool {
				for range sampling {
					if hop(5); hop(6) != "198.18.0.101" || hop(7) != "198.18.0.101" {
						t.Fatal("other peers follow the redirect")
					}
				}
				return hop(5) == "198.18.0.102"
			})
			w.agree(netip.AddrPortFrom(w.far(5), 9))
		})
	}
}

// redirect has the first gateway answer a datagram like sent, but for peer.
func (w *twin) redirect(sent gopacket.Packet, peer netip.Addr, gateway string) {
	eth, inner, to := sent.LinkLayer().(*layers.Ethernet), *sent.NetworkLayer().(*layers.IPv4), net.ParseIP(gateway).To4()
	inner.DstIP = peer.AsSlice()
	buf := gopacket.NewSerializeBuffer()
	nettest.Check(w, gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
		&layers.Ethernet{SrcMAC: eth.DstMAC, DstMAC: eth.SrcMAC, EthernetType: eth.EthernetType},
		&layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolICMPv4, SrcIP: net.ParseIP("198.18.0.101"), DstIP: inner.SrcIP},
		&layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeRedirect, 1), Id: uint16(to[0])<<8 | uint16(to[1]), Seq: uint16(to[2])<<8 | uint16(to[3])},
		&inner, gopacket.Payload(inner.Payload)))
	w.tap.Inject(buf.Bytes())
}

// changeRoutes makes 40 changes a second to a route that no peer takes.
func (w *twin) changeRoutes() {
	_, dst, _ := net.ParseCIDR(w.block(0xf000, 8))
	route, h := &netlink.Route{Dst: dst, LinkIndex: w.pair.A.Index}, w.pair.A.Host.Netlink()
	var changing sync.WaitGroup
	w.Cleanup(changing.Wait)
	changing.Go(func() {
		for n := 0; w.Context().Err() == nil; n++ {
			if err := []func(*netlink.Route) error{h.RouteAdd, h.RouteDel}[n%2](route); err != nil {
				w.Error(err)
			}
			time.Sleep(time.Second / 40)
		}
	})
}

// BenchmarkPeers is a Lookup and a Put, but for "connected", which is the Put alone.
func BenchmarkPeers(b *testing.B) {
	for _, family := range []nettest.Family{nettest.IPv4, nettest.IPv6} {
		for _, c := range []struct {
			name            string
			peers           int
			onLink, changes bool
		}{
			{name: "connected"}, {name: "1", peers: 1}, {name: "1000", peers: 1000}, {name: "1000-on-link", peers: 1000, onLink: true},
			{name: "10000", peers: 10000}, {name: "10000-changes", peers: 10000, changes: true}, {name: "1000000", peers: 1000000},
		} {
			b.Run(fmt.Sprint(family, "/", c.name), func(b *testing.B) {
				w := newTwin(b, family, labelled, "route add default via GW1")
				if w.share(); c.onLink {
					w.ip("route add " + w.block(0, 10) + " dev veth0")
				}
				var peers []netip.AddrPort
				for _, n := range rand.Perm(c.peers) {
					if peers = append(peers, netip.AddrPortFrom(w.far(n), uint16(n>>4|1))); c.onLink {
						nettest.Check(b, w.pair.A.Host.Netlink().NeighAdd(&netlink.Neigh{
							LinkIndex: w.pair.A.Index, IP: w.far(n).AsSlice(), State: netlink.NUD_PERMANENT, HardwareAddr: []byte{2, 0, 0, 0, 0, 9},
						}))
					}
				}
				if w.host.Sync(); c.changes {
					w.changeRoutes()
				}
				p, frame, payload, next := w.lookUp(0), make([]byte, 2048), make([]byte, 64), 0
				for b.Loop() {
					if len(peers) > 0 {
						p = w.Lookup(peers[next], netip.Addr{})
						if next++; next == len(peers) {
							next = 0
						}
					}
					p.Put(frame, payload, 0)
				}
			})
		}
	}
}
