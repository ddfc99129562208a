package packet

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

func flow(src, dst string, vlan uint16) Flow {
	return Flow{
		SrcMAC: [6]byte{2, 1, 2, 3, 4, 5}, DstMAC: [6]byte{2, 6, 7, 8, 9, 10}, VLAN: vlan, TOS: 0xb9, TTL: 61,
		Src: netip.MustParseAddrPort(src), Dst: netip.MustParseAddrPort(dst),
	}
}

var flows = map[string]Flow{
	"ipv4":      flow("198.18.0.1:40000", "198.19.255.2:9000", 0),
	"ipv4-vlan": flow("198.18.0.1:40000", "198.19.255.2:9000", 4094),
	"ipv6":      flow("[2001:db8:ffff::1]:40000", "[2001:db8::fffe:2]:9000", 0),
	"ipv6-vlan": flow("[2001:db8:ffff::1]:40000", "[2001:db8::fffe:2]:9000", 7),
}

// serialize is gopacket's frame for f, padded to Ethernet's minimum.
func serialize(t testing.TB, f Flow, payload []byte) []byte {
	t.Helper()
	src, dst := f.Src.Addr().AsSlice(), f.Dst.Addr().AsSlice()
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv6{Version: 6, TrafficClass: f.TOS, HopLimit: f.TTL, NextHeader: layers.IPProtocolUDP, SrcIP: src, DstIP: dst}
	eth := &layers.Ethernet{SrcMAC: f.SrcMAC[:], DstMAC: f.DstMAC[:], EthernetType: layers.EthernetTypeIPv6}
	if f.Dst.Addr().Is4() {
		eth.EthernetType = layers.EthernetTypeIPv4
		ip = &layers.IPv4{Id: f.ID, Version: 4, TOS: f.TOS, TTL: f.TTL, Flags: layers.IPv4DontFragment, Protocol: layers.IPProtocolUDP, SrcIP: src, DstIP: dst}
	}
	stack := []gopacket.SerializableLayer{eth}
	if f.VLAN != 0 {
		stack = append(stack, &layers.Dot1Q{VLANIdentifier: f.VLAN, Type: eth.EthernetType})
		eth.EthernetType = layers.EthernetTypeDot1Q
	}
	udp := &layers.UDP{SrcPort: layers.UDPPort(f.Src.Port()), DstPort: layers.UDPPort(f.Dst.Port())}
	if err := udp.SetNetworkLayerForChecksum(ip); err != nil {
		t.Fatal(err)
	}
	buf := gopacket.NewSerializeBuffer()
	opts := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if err := gopacket.SerializeLayers(buf, opts, append(stack, ip, udp, gopacket.Payload(payload))...); err != nil {
		t.Fatal(err)
	}
	return buf.Bytes()
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}

// roundTrip holds Put to gopacket's frame, and Parse to what went into that.
func roundTrip(t *testing.T, f Flow, payload []byte, ecn uint8) {
	t.Helper()
	f.ID = uint16(rand.Uint32())
	h, twin := NewHeader(f), NewHeader(f)
	frame := make([]byte, 128+len(payload))
	n := h.Put(frame, payload, ecn)
	if ecn != 0 {
		f.TOS = f.TOS&^3 | ecn
	}
	want := serialize(t, f, payload)
	if n != h.Len()+len(payload) || max(n, 60) != len(want) || !bytes.Equal(frame[:n], want[:n]) {
		t.Fatalf("Put of %d bytes:\n got %x\nwant %x", len(payload), frame[:n], want)
	}
	if portable := make([]byte, len(frame)); !bytes.Equal(portable[:putGeneric(&twin, portable, payload, ecn)], frame[:n]) || twin != h {
		t.Fatalf("putGeneric of %d bytes:\n got %x\nwant %x", len(payload), portable, want)
	}
	var m Message
	if !Parse(&m, want, false) || !bytes.Equal(m.Data, payload) || cap(m.Data) != len(payload) ||
		m.Peer != f.Src || m.Local != f.Dst.Addr() || m.ECN != f.TOS&3 {
		t.Fatalf("Parse(%x) = %+v", want, m)
	}
}

func TestEverySizeMatchesGopacket(t *testing.T) {
	for name, f := range flows {
		t.Run(name, func(t *testing.T) {
			for size := range 1500 {
				roundTrip(t, f, random(size), uint8(size/7%4))
				roundTrip(t, f, bytes.Repeat([]byte{0xff}, size), 0)
			}
			roundTrip(t, f, bytes.Repeat([]byte{0xff}, 65507), 0)
		})
	}
}

// One of these payloads sums to zero, which must go out as 0xffff.
func TestEveryChecksumValue(t *testing.T) {
	for v := range 1 << 16 {
		roundTrip(t, flows["ipv6"], []byte{byte(v), byte(v >> 8)}, 0)
	}
}

func TestNoAllocation(t *testing.T) {
	frame, payload := make([]byte, 2048), random(64)
	for name, f := range flows {
		var m Message
		if n := testing.AllocsPerRun(100, func() {
			h := NewHeader(f)
			Parse(&m, frame[:h.Put(frame, payload, 1)], true)
		}); n != 0 {
			t.Errorf("%s: %v allocations", name, n)
		}
	}
}
