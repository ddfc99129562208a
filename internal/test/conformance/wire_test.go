package conformance

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

const (
	testTOS = 0x28
	testTTL = 17
)

// reference is the frame that gopacket builds for a datagram. The fields that a
// sender is free to choose are taken from got.
func reference(t *testing.T, p *testenv.Pair, from, to netip.AddrPort, data []byte, got gopacket.Packet) []byte {
	t.Helper()
	eth := &layers.Ethernet{SrcMAC: mac(t, p.A), DstMAC: mac(t, p.B)}
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	}
	switch chosen := got.NetworkLayer().(type) {
	case *layers.IPv4:
		eth.EthernetType = layers.EthernetTypeIPv4
		ip = &layers.IPv4{
			Version: 4, TOS: testTOS, TTL: testTTL, Protocol: layers.IPProtocolUDP, Id: chosen.Id, Flags: layers.IPv4DontFragment,
			SrcIP: from.Addr().AsSlice(), DstIP: to.Addr().AsSlice(),
		}
	case *layers.IPv6:
		eth.EthernetType = layers.EthernetTypeIPv6
		ip = &layers.IPv6{
			Version: 6, TrafficClass: testTOS, HopLimit: testTTL, NextHeader: layers.IPProtocolUDP, FlowLabel: chosen.FlowLabel,
			SrcIP: from.Addr().AsSlice(), DstIP: to.Addr().AsSlice(),
		}
	}
	udp := &layers.UDP{SrcPort: layers.UDPPort(from.Port()), DstPort: layers.UDPPort(to.Port())}
	nettest.Check(t, udp.SetNetworkLayerForChecksum(ip))
	buf := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	nettest.Check(t, gopacket.SerializeLayers(buf, options, eth, ip, udp, gopacket.Payload(data)))
	return buf.Bytes()
}

func mac(t *testing.T, l *testenv.Link) net.HardwareAddr {
	t.Helper()
	addr, err := l.MAC()
	nettest.Check(t, err)
	return addr
}

func TestFramesAreWhatGopacketBuilds(t *testing.T) {
	everywhere(t, func(t *testing.T, env Env, p *testenv.Pair) {
		// Otherwise the kernel path leaves its checksums to the device.
		nettest.Check(t, p.A.SetFeature("tx-checksum-ip-generic", false))
		tap := nettest.NewTap(t, p.B)
		f := dial(t, env, func(c *dgram.Config) { c.TOS, c.TTL = testTOS, testTTL })
		judge := func(data []byte) *layers.UDP {
			f.must(f.count(f.Send(data, 0)))
			nettest.Read(t, f.peer)
			seen := tap.UDP()
			if len(seen) != 1 {
				t.Fatalf("one datagram made %d frames", len(seen))
			}
			const padded = 60 // gopacket pads as a NIC would
			got := slices.Concat(seen[0].Data(), make([]byte, max(0, padded-len(seen[0].Data()))))
			if want := reference(t, p, nettest.AddrPort(f.LocalAddr()), f.peerAddr(), data, seen[0]); !bytes.Equal(got, want) {
				t.Fatalf("%d bytes make the frame\n%x, want\n%x", len(data), got, want)
			}
			udp, _ := seen[0].TransportLayer().(*layers.UDP)
			return udp
		}
		for size := range 130 {
			judge(payload(uint64(size), size))
			judge(bytes.Repeat([]byte{0xff}, env.maxPayload()-size)) // a carry from every word
		}

		// A datagram that holds its own checksum sums to zero, which is sent as all ones.
		own := binary.BigEndian.AppendUint16(nil, judge([]byte{0, 0}).Checksum)
		if sum := judge(own).Checksum; sum != 0xffff {
			t.Errorf("a checksum of zero is sent as %#x", sum)
		}
	})
}

// The kernel path leaves the Ethernet header to the kernel, so this is AF_XDP's.
func TestRule1HeaderAndLimitAreFixedAtAcceptance(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		env, p := onVeth(t, dgram.PathXDP, family)
		tap := nettest.NewTap(t, p.B)
		f := dial(t, env, untilFlushed)
		before := f.send(1, large, dgram.More)[0]

		move := func(to net.HardwareAddr) {
			f.must(p.A.Host.Netlink().NeighSet(&netlink.Neigh{
				LinkIndex: p.A.Index, State: netlink.NUD_PERMANENT, IP: f.peerAddr().Addr().AsSlice(), HardwareAddr: to,
			}))
		}
		move(net.HardwareAddr{2, 0, 0, 0, 0, 1})
		f.must(p.A.SetMTU(1300))
		nettest.Until(t, "MaxPayload to follow the MTU", func() bool { return f.Info().MaxPayload == family.MaxPayload(1300) })
		f.refused("Send over the new limit", f.try(large, dgram.More), syscall.EMSGSIZE)
		f.arrive(before)

		// This time no other call is there to notice the change.
		moved := net.HardwareAddr{2, 0, 0, 0, 0, 2}
		move(moved)
		nettest.Until(t, "a later send to use the new address", func() bool {
			f.send(1, small, 0)
			return slices.ContainsFunc(tap.UDP(), func(p gopacket.Packet) bool { return bytes.HasPrefix(p.Data(), moved) })
		})
		f.settled(0)
	})
}

func TestRule1HeaderCacheIsBounded(t *testing.T) {
	env, p := onVeth(t, dgram.PathXDP, nettest.IPv6)
	// One gateway serves every destination, and forwards to none.
	_, remote, err := net.ParseCIDR("2001:db8:1::/48")
	nettest.Check(t, err)
	nettest.Check(t, p.A.Host.Netlink().RouteAdd(&netlink.Route{Dst: remote, Gw: p.B.IPv6.AsSlice()}))
	f := listen(t, env)
	f.arrive(f.sendTo(f.peerAddr(), 0))

	const round = 1 << 15
	next := netip.MustParseAddr("2001:db8:1::")
	heapAfterRound := func() int64 {
		for range round {
			next = next.Next()
			f.sendTo(netip.AddrPortFrom(next, 9), dgram.More)
		}
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	// A header alone is 62 bytes.
	if first, second := heapAfterRound(), heapAfterRound(); second-first > 32*round {
		t.Errorf("%d more destinations grew the heap from %d to %d bytes", round, first, second)
	}
}
