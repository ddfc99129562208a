package live

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func group(f nettest.Family) netip.AddrPort { return at(pick(f, "239.1.2.3", "ff05::123")) }

// groupSender returns a kernel socket at l that writes to the group.
func groupSender(t *testing.T, f nettest.Family, l, peer *testenv.Link) *net.UDPConn {
	t.Helper()
	defaultRoute(t, f, l, peer)
	return nettest.DialUDP(t, l.Host, group(f))
}

func TestSendToGroup(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		// The group's route, if any, is not through the interface that is asked for.
		w := newTwoWays(t, f)
		defaultRoute(t, f, w.near[0], w.other[0])
		a, b := w.near[1], w.other[1]
		check(t, w.sink[1].Close())
		member := func(l *testenv.Link) *net.UDPConn {
			m := nettest.In(t, l.Host, func() (*net.UDPConn, error) {
				return net.ListenMulticastUDP(fmt.Sprintf("udp%d", f), &net.Interface{Index: l.Index}, net.UDPAddrFromAddrPort(group(f)))
			})
			t.Cleanup(func() { check(t, m.Close()) })
			return m
		}
		remote, local, tap := member(b), member(a), nettest.NewTap(t, b)
		wantMAC := map[nettest.Family]string{nettest.IPv4: "01:00:5e:01:02:03", nettest.IPv6: "33:33:00:00:01:23"}[f]
		for _, e := range []*dgram.Endpoint{
			dgramtest.Dial(t, a.Host, on(c, a), group(f)),
			dgramtest.Listen(t, a.Host, on(c, a), f.Addr(a, 0)),
		} {
			p := random(32)
			sendTo(t, e, p, group(f))
			expect(t, remote, p)
			expect(t, local, p) // as from a socket, whose multicast loops back
			if got := last(t, tap); got.dstMAC.String() != wantMAC || got.ttl != 1 {
				t.Errorf("the frame goes to %v with TTL %d, want %s and 1", got.dstMAC, got.ttl, wantMAC)
			}
		}
	})
}

func TestJoinAndLeaveGroup(t *testing.T) {
	t.Parallel()
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		e := dgramtest.Listen(t, p.A.Host, on(c, p.A), wildcard(f))
		sender, g := groupSender(t, f, p.B, p.A), group(f).Addr()
		write(t, sender, random(32))
		silent(t, e)

		for _, iface := range []string{p.A.Name, ""} {
			check(t, e.JoinGroup(g, iface))
			sent := random(32)
			write(t, sender, sent)
			if m := receive(t, e, 1)[0]; !bytes.Equal(m.Data, sent) || m.Local != g {
				t.Fatalf("got %+v, want %x to %v", m, sent, g)
			}
			check(t, e.LeaveGroup(g, iface))
			write(t, sender, random(32))
			silent(t, e)
		}
		if e.JoinGroup(g, "nowhere0") == nil || e.JoinGroup(f.Addr(p.B, 0).Addr(), "") == nil || e.LeaveGroup(g, "") == nil {
			t.Error("an unknown interface, a unicast group or a second leave went through")
		}
	})
}

func TestListenOnGroup(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		e := dgramtest.Listen(t, p.A.Host, dgram.Config{Interface: p.A.Name}, group(f))
		if info := e.Info(); info.Path != dgram.PathKernel || info.Reason == "" {
			t.Errorf("info is %+v, want the kernel path and a reason", info)
		}
		echo(t, e)
		defaultRoute(t, f, p.B, p.A)
		asker, question := nettest.ListenUDP(t, p.B.Host, f.Addr(p.B, 0)), random(32)
		_, err := asker.WriteToUDPAddrPort(question, group(f))
		check(t, err)
		if from := expect(t, asker, question); from != f.Addr(p.A, port) {
			t.Errorf("the answer is from %v, want %v", from, f.Addr(p.A, port))
		}
	})
}

func TestBroadcast(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := nettest.Pair(t, testenv.Options{})
		defaultRoute(t, nettest.IPv4, p.A, p.B)
		defaultRoute(t, nettest.IPv4, p.B, p.A)
		e := dgramtest.Listen(t, p.A.Host, on(dgram.Config{Path: path}, p.A), wildcard(nettest.IPv4))
		peer := nettest.ListenUDP(t, p.B.Host, netip.AddrPortFrom(netip.IPv4Unspecified(), port+1))
		tap := nettest.NewTap(t, p.B)
		for _, all := range []netip.Addr{netip.MustParseAddr("198.18.0.255"), netip.MustParseAddr("255.255.255.255")} {
			out := random(32)
			sendTo(t, e, out, netip.AddrPortFrom(all, port+1))
			expect(t, peer, out)
			if got := last(t, tap).dstMAC; !bytes.Equal(got, layers.EthernetBroadcast) {
				t.Errorf("the frame for %v goes to %v", all, got)
			}

			_, err := peer.WriteToUDPAddrPort(out, at(all))
			check(t, err)
			m := receive(t, e, 1)[0]
			if m.Local != all {
				t.Errorf("a broadcast to %v has Local %v", all, m.Local)
			}
			_, err = e.SendMsg(m, 0)
			check(t, err)
			if from := expect(t, peer, out); from != at(p.A.IPv4) {
				t.Errorf("the answer to %v is from %v", all, from)
			}
		}
	})
}
