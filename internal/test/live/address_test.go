package live

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestWildcardFollowsAddresses(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		e := dgramtest.Listen(t, p.A.Host, on(fast, p.A), wildcard(f))
		added := pick(f, "198.18.0.7", "2001:db8::7")
		setNeighbour(t, p.B, added, mac(t, p.A), netlink.NUD_PERMANENT, 0)
		peer := nettest.DialUDP(t, p.B.Host, at(added))
		write(t, peer, random(32))
		silent(t, e)

		addAddr(t, p.A, added)
		receivesBy(t, byXDP, e, peer)
		write(t, peer, random(32))
		m := receive(t, e, 1)[0]
		_, err := e.SendMsg(m, 0)
		check(t, err)
		expect(t, peer, m.Data)

		check(t, p.A.Host.Netlink().AddrDel(device(p.A), &netlink.Addr{IPNet: only(added)}))
		nettest.Until(t, "the endpoint to stop hearing the address", func() bool {
			probe := random(32)
			_, err := peer.Write(probe)
			return err == nil && !shows(t, e, probe)
		})
		nettest.Until(t, "sends from the address to fail", func() bool {
			seq, err := e.SendMsg(m, dgram.TransmitComplete)
			if err != nil {
				return true
			}
			c := dgramtest.Completions(t, e, 1)[0]
			return c.Seq == seq && c.Err != nil
		})
	})
}

func TestBoundAddressLeavesAndReturns(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	floating, to := netip.MustParseAddr("198.18.0.7"), at(p.B.IPv4)
	addAddr(t, p.A, floating)
	setNeighbour(t, p.B, floating, mac(t, p.A), netlink.NUD_PERMANENT, 0)
	e, sink := connected(t, dgram.Config{Path: dgram.PathXDP, LocalAddr: at(floating)}, nettest.IPv4, p.A, p.B)

	check(t, p.A.Host.Netlink().AddrDel(device(p.A), &netlink.Addr{IPNet: only(floating)}))
	nettest.Until(t, "sends to fail", func() bool { return outcome(t, e, random(32), to) != nil })
	nettest.Until(t, "the endpoint to stop hearing the address", func() bool {
		probe := random(32)
		write(t, toward(sink, e), probe)
		return !shows(t, e, probe)
	})

	addAddr(t, p.A, floating)
	sendsBy(t, byXDP, e, to, sink)
	receivesBy(t, byXDP, e, toward(sink, e))
}

func TestSendFromForeignAddressFails(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		e := dgramtest.Listen(t, p.A.Host, on(c, p.A), wildcard(f))
		to := f.Addr(p.B, port)
		sink := nettest.ListenUDP(t, p.B.Host, to)
		sendsBy(t, usual(c), e, to, sink)
		m := dgram.Message{Data: random(32), Peer: to, Local: pick(f, "198.18.0.99", "2001:db8::99")}
		if _, err := e.SendMsg(m, dgram.TransmitComplete); err == nil && dgramtest.Completions(t, e, 1)[0].Err == nil {
			t.Error("a send from an address that the host lacks succeeded")
		}
		silent(t, sink)
	})
}

func TestWildcardFamilies(t *testing.T) {
	for network, hears := range map[string][]nettest.Family{
		"udp": {nettest.IPv4, nettest.IPv6}, "udp4": {nettest.IPv4}, "udp6": {nettest.IPv6},
	} {
		t.Run(network, func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{})
			e := nettest.In(t, p.A.Host, func() (*dgram.Endpoint, error) { return on(fast, p.A).Listen(t.Context(), network, ":9000") })
			defer func() { check(t, e.Close()) }()
			for _, f := range []nettest.Family{nettest.IPv4, nettest.IPv6} {
				peer := nettest.DialUDP(t, p.B.Host, f.Addr(p.A, port))
				if slices.Contains(hears, f) {
					receivesBy(t, byXDP, e, peer)
					sendsBy(t, byXDP, e, nettest.AddrPort(peer.LocalAddr()), peer)
					continue
				}
				write(t, peer, random(32))
				silent(t, e)
				if outcome(t, e, random(32), nettest.AddrPort(peer.LocalAddr())) == nil {
					t.Errorf("a send over %v succeeded", f)
				}
			}
		})
	}
}

// Both links have the same two addresses, so only the zone tells the peers apart.
func TestLinkLocalZones(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		c, w := dgram.Config{Path: path}, newTwoWays(t, nettest.IPv6)
		ours, theirs := netip.MustParseAddr("fe80::1"), netip.MustParseAddr("fe80::2")
		var sinks [2]*net.UDPConn
		for i := range 2 {
			check(t, errors.Join(w.near[i].AddAddr(netip.PrefixFrom(ours, 64)), w.other[i].AddAddr(netip.PrefixFrom(theirs, 64))))
			sinks[i] = nettest.ListenUDP(t, w.other[i].Host, netip.AddrPortFrom(netip.IPv6Unspecified(), port+1))
		}
		peer := func(zone string) netip.AddrPort { return netip.AddrPortFrom(theirs.WithZone(zone), port+1) }

		for i, l := range w.near {
			for _, d := range []struct {
				c    dgram.Config
				zone string
			}{{c, l.Name}, {c, strconv.Itoa(l.Index)}, {on(c, l), ""}} {
				e := dgramtest.Dial(t, w.host, d.c, peer(d.zone))
				sendsBy(t, usual(c), e, peer(d.zone), sinks[i])
				check(t, e.Close())
			}
		}

		e := dgramtest.Listen(t, w.host, on(c, w.near[0]), wildcard(nettest.IPv6))
		for round := range 6 {
			i, p := round%2, random(32)
			// By index: package net remembers names from whichever namespace it saw first.
			to := at(ours.WithZone(strconv.Itoa(w.other[i].Index)))
			_, _, err := sinks[i].WriteMsgUDPAddrPort(p, source(theirs), to)
			check(t, err)
			m := receive(t, e, 1)[0]
			if m.Peer != peer(w.near[i].Name) || m.Local.WithZone("") != ours {
				t.Fatalf("a message on %s is from %v to %v", w.near[i].Name, m.Peer, m.Local)
			}
			_, err = e.SendMsg(m, 0)
			check(t, err)
			if from := expect(t, sinks[i], p); from.Addr().WithZone("") != ours {
				t.Fatalf("the reply is from %v", from)
			}
		}
		sendsBy(t, usual(c), e, peer(w.near[0].Name), sinks[0])
		if outcome(t, e, random(32), peer("nowhere0")) == nil {
			t.Error("a send to an unknown zone succeeded")
		}
	})
}

func source(a netip.Addr) []byte { return unix.PktInfo6(&unix.Inet6Pktinfo{Addr: a.As16()}) }

// A socket is tied to the interface, whatever that is called later.
func TestZoneIsRenamed(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		c, p := dgram.Config{Path: path}, nettest.Pair(t, testenv.Options{})
		ours, theirs := netip.MustParseAddr("fe80::1"), netip.MustParseAddr("fe80::2")
		check(t, errors.Join(p.A.AddAddr(netip.PrefixFrom(ours, 64)), p.B.AddAddr(netip.PrefixFrom(theirs, 64))))
		sink := nettest.ListenUDP(t, p.B.Host, wildcard(v6))
		e := dgramtest.Dial(t, p.A.Host, c, at(theirs.WithZone(p.A.Name)))
		check(t, p.A.Host.Netlink().LinkSetName(device(p.A), "uplink"))
		nettest.Until(t, "Info to have the new name", func() bool { return e.Info().Interface == "uplink" })
		sendsBy(t, usual(c), e, netip.AddrPort{}, sink)
		// A new option has the paths made again.
		check(t, e.Control(func(fd uintptr) { check(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, 7)) }))
		sendsBy(t, usual(c), e, netip.AddrPort{}, sink)
		sendsBy(t, usual(c), e, at(theirs.WithZone("uplink")), sink)
		_, err := e.SendTo(nil, at(theirs.WithZone("lo")), 0)
		wantErr(t, err, unix.EISCONN)
	})
}

// A wildcard listener's LocalAddr is such an address.
func TestSendToUnspecifiedAddress(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	listen := func(network, address string) net.PacketConn {
		c := nettest.In(t, p.A.Host, func() (net.PacketConn, error) { return net.ListenPacket(network, address) })
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	sink := listen("udp", ":7000")
	for _, from := range [][2]string{{"udp", ":0"}, {"udp4", "[::]:0"}, {"udp6", ":0"}, {"udp", "198.18.0.1:0"}} {
		e := nettest.In(t, p.A.Host, func() (*dgram.Endpoint, error) { return dgram.Listen(from[0], from[1]) })
		for _, ip := range []net.IP{nil, net.IPv4zero, net.IPv6zero} {
			to := &net.UDPAddr{IP: ip, Port: 7000}
			if _, err := listen(from[0], from[1]).WriteTo([]byte("net"), to); err != nil {
				continue // we may be more lenient
			}
			expect(t, sink, []byte("net"))
			_, err := e.WriteTo([]byte("ours"), to)
			check(t, err)
			expect(t, sink, []byte("ours"))
		}
		check(t, e.Close())
	}
}
