package wgbind

import (
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.zx2c4.com/wireguard/conn"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/interop/internal/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestRepliesLeaveFromTheAddressThatWasAsked(t *testing.T) {
	rig.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := rig.Pair(t, testenv.Options{})
		second4, second6 := netip.MustParsePrefix("198.18.0.77/24"), netip.MustParsePrefix("2001:db8::77/64")
		rig.Check(t, p.A.AddAddr(second4))
		rig.Check(t, p.A.AddAddr(second6))
		var receive []conn.ReceiveFunc
		bind := rig.Open(t, p.A.Host, func() (b *Bind, err error) {
			b = New(dgram.Config{Path: path, Interface: p.A.Name}, netip.Addr{})
			receive, _, err = b.Open(51820)
			return b, err
		})
		client := rig.Open(t, p.B.Host, func() (*net.UDPConn, error) { return net.ListenUDP("udp", nil) })

		for _, addr := range []netip.Addr{p.A.IPv4, second4.Addr(), second4.Addr(), p.A.IPv6, second6.Addr(), p.A.IPv4} {
			asked := netip.AddrPortFrom(addr, 51820)
			_, err := client.WriteToUDPAddrPort([]byte("ping"), asked)
			rig.Check(t, err)
			from := make([]conn.Endpoint, 1)
			_, err = receive[0]([][]byte{make([]byte, 100)}, make([]int, 1), from)
			rig.Check(t, err)
			rig.Check(t, bind.Send([][]byte{[]byte("pong")}, from[0]))
			if _, source := rig.Read(t, client); source != asked {
				t.Errorf("asked %v, and %v answered", asked, source)
			}
		}
	})
}

func TestASourceThatTheHostHasLostIsCleared(t *testing.T) {
	for _, path := range []dgram.Path{dgram.PathXDP, dgram.PathKernel} {
		for _, second := range []string{"198.18.0.77/24", "2001:db8::77/64"} {
			t.Run(path.String()+" "+second, func(t *testing.T) {
				p, lost := rig.Pair(t, testenv.Options{}), netip.MustParsePrefix(second)
				rig.Check(t, p.A.AddAddr(lost))
				var receive []conn.ReceiveFunc
				bind := rig.Open(t, p.A.Host, func() (b *Bind, err error) {
					b = New(dgram.Config{Path: path, Interface: p.A.Name}, netip.Addr{})
					receive, _, err = b.Open(51820)
					return b, err
				})
				client := rig.Open(t, p.B.Host, func() (*net.UDPConn, error) { return net.ListenUDP("udp", nil) })
				from := make([]conn.Endpoint, 1)
				_, err := client.WriteToUDPAddrPort([]byte("ping"), netip.AddrPortFrom(lost.Addr(), 51820))
				rig.Check(t, err)
				_, err = receive[0]([][]byte{make([]byte, 100)}, make([]int, 1), from)
				rig.Check(t, err)
				reply := func() { rig.Check(t, bind.Send([][]byte{[]byte("pong")}, from[0])) }
				reply()
				if _, source := rig.Read(t, client); source.Addr() != lost.Addr() {
					t.Fatalf("%v answered", source)
				}

				addr, err := netlink.ParseAddr(second)
				rig.Check(t, err)
				rig.Check(t, p.A.Host.Netlink().AddrDel(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: p.A.Index}}, addr))
				// Until the endpoint has heard of that, a reply may be lost or have the old source.
				rig.Until(t, "the source to be cleared", func() bool {
					reply()
					return !from[0].SrcIP().IsValid()
				})
				rig.Until(t, "the last reply, from another address", func() bool {
					_, source := rig.Read(t, client)
					return source.Addr() != lost.Addr()
				})
			})
		}
	}
}
