package live

import (
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestTOSAndECNAreSent(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		check(t, p.A.Host.Netlink().LinkSetGSOMaxSegs(device(p.A), 1))
		c.TOS, c.TTL = 0xb8|2, 9
		dialer, sink := connected(t, c, f, p.A, p.B)
		listener := dgramtest.Listen(t, p.A.Host, c, f.Addr(p.A, 0))
		to := f.Addr(p.B, port)
		sendsBy(t, usual(c), listener, to, sink)
		tap := nettest.NewTap(t, p.B)
		// One batch of equal sizes: no merging of datagrams may merge their marks.
		ecn, tos := []uint8{0, 1, 1, 3, 2, 0}, []uint8{0xba, 0xb9, 0xb9, 0xbb, 0xba, 0xba}
		for _, e := range []*dgram.Endpoint{dialer, listener} {
			for i := range ecn {
				_, err := e.SendMsg(dgram.Message{Data: []byte{byte(i)}, Peer: to, ECN: ecn[i]}, dgram.More)
				check(t, err)
			}
			e.Flush()
			for range ecn {
				nettest.Read(t, sink)
			}
			got := seen(tap)
			if len(got) != len(ecn) {
				t.Fatalf("%d packets on the wire, want %d", len(got), len(ecn))
			}
			for _, g := range got {
				if want := tos[g.data[0]]; g.tos != want || g.ttl != c.TTL {
					t.Errorf("datagram %d has TOS %#x and TTL %d, want %#x and %d", g.data[0], g.tos, g.ttl, want, c.TTL)
				}
			}
		}
	})
}

func TestECNIsReceived(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		e := dgramtest.Listen(t, p.A.Host, on(c, p.A), wildcard(f))
		tap := nettest.NewTap(t, p.B)
		for ecn := range uint8(4) {
			sent := packet{srcMAC: otherMAC, dstMAC: mac(t, p.A), src: f.Addr(p.B, port), dst: f.Addr(p.A, port), tos: 0xb8 | ecn, data: random(32)}
			for _, frame := range append([][]byte{sent.frame()}, sent.fragments()...) {
				tap.Inject(frame)
			}
			for _, m := range receive(t, e, 2) {
				if m.ECN != ecn || m.Peer != sent.src || m.Local != sent.dst.Addr() {
					t.Errorf("got %+v, want ECN %d from %v to %v", m, ecn, sent.src, sent.dst)
				}
			}
		}
		if s := e.Stats(); usual(c) == byXDP && s.Received != 2*s.KernelReceived {
			t.Errorf("stats are %+v, want the rings to have had all that is not fragmented", s)
		}
	})
}

func TestHopLimitIsTheHosts(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		r := nettest.Routed(t, testenv.Options{})
		check(t, r.A.Host.Sysctl("ipv4/ip_default_ttl", "33"))
		check(t, r.A.Host.Sysctl("ipv6/conf/"+r.A.Name+"/hop_limit", "33"))
		tap := nettest.NewTap(t, r.RouterA)
		e, sink := connected(t, fast, f, r.A, r.B)
		if got := last(t, tap).ttl; got != 33 {
			t.Errorf("the hop limit is %d, want the host's 33", got)
		}
		to := f.Addr(r.B, port)
		route := via(r.A, to.Addr(), f.Addr(r.RouterA, 0).Addr())
		route.Hoplimit = 17
		check(t, r.A.Host.Netlink().RouteAdd(route))
		nettest.Until(t, "the route's hop limit", func() bool {
			sendsBy(t, byXDP, e, to, sink)
			return last(t, tap).ttl == 17
		})
	})
}
