package live

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

var (
	ourMAC   = net.HardwareAddr{2, 0, 0, 0, 0, 1}
	otherMAC = net.HardwareAddr{2, 0, 0, 0, 0, 2}
)

const ethSize = 14

// A packet is a UDP frame, as gopacket builds or reads it.
type packet struct {
	srcMAC, dstMAC net.HardwareAddr
	src, dst       netip.AddrPort
	tos, ttl       uint8
	data           []byte
}

type ipLayer interface {
	gopacket.NetworkLayer
	gopacket.SerializableLayer
}

func (p packet) ip(next layers.IPProtocol) ipLayer {
	src, dst := p.src.Addr().AsSlice(), p.dst.Addr().AsSlice()
	if p.dst.Addr().Is4() {
		return &layers.IPv4{Version: 4, TOS: p.tos, TTL: 64, Protocol: next, SrcIP: src, DstIP: dst}
	}
	return &layers.IPv6{Version: 6, TrafficClass: p.tos, HopLimit: 64, NextHeader: next, SrcIP: src, DstIP: dst}
}

// udp returns the UDP header and the payload.
func (p packet) udp() []byte {
	udp := &layers.UDP{SrcPort: layers.UDPPort(p.src.Port()), DstPort: layers.UDPPort(p.dst.Port())}
	must(udp.SetNetworkLayerForChecksum(p.ip(layers.IPProtocolUDP)))
	return serialize(udp, gopacket.Payload(p.data))
}

// around returns the frame that has ip as its header and body after that.
func (p packet) around(ip ipLayer, body []byte) []byte {
	eth := &layers.Ethernet{SrcMAC: p.srcMAC, DstMAC: p.dstMAC, EthernetType: layers.EthernetTypeIPv6}
	if p.dst.Addr().Is4() {
		eth.EthernetType = layers.EthernetTypeIPv4
	}
	return serialize(eth, ip, gopacket.Payload(body))
}

func (p packet) frame() []byte { return p.around(p.ip(layers.IPProtocolUDP), p.udp()) }

// fragments returns the datagram as two frames.
func (p packet) fragments() [][]byte {
	const cut = 16
	whole := p.udp()
	id := whole[udpChecksum:][:2] // so that a lone fragment spoils no other datagram
	if ip, ok := p.ip(layers.IPProtocolUDP).(*layers.IPv4); ok {
		first, second := *ip, *ip
		first.Id, first.Flags = binary.BigEndian.Uint16(id), layers.IPv4MoreFragments
		second.Id, second.FragOffset = first.Id, cut/8
		return [][]byte{p.around(&first, whole[:cut]), p.around(&second, whole[cut:])}
	}
	return [][]byte{
		p.extended(layers.IPProtocolIPv6Fragment, []byte{17, 0, 0, 1, 0, 0, id[0], id[1]}, whole[:cut]),
		p.extended(layers.IPProtocolIPv6Fragment, []byte{17, 0, 0, cut, 0, 0, id[0], id[1]}, whole[cut:]),
	}
}

// extended returns an IPv6 frame with one extension header.
func (p packet) extended(kind layers.IPProtocol, header, body []byte) []byte {
	return p.around(p.ip(kind), slices.Concat(header, body))
}

func serialize(ls ...gopacket.SerializableLayer) []byte {
	buf := gopacket.NewSerializeBuffer()
	must(gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ls...))
	return buf.Bytes()
}

// must is for errors that only a mistake in a test can cause.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// seen returns the UDP packets that tap has gathered.
func seen(tap *nettest.Tap) (ps []packet) {
	for _, g := range tap.UDP() {
		var p packet
		if eth, ok := g.LinkLayer().(*layers.Ethernet); ok {
			p.srcMAC, p.dstMAC = eth.SrcMAC, eth.DstMAC
		}
		switch ip := g.NetworkLayer().(type) {
		case *layers.IPv4:
			p.tos, p.ttl = ip.TOS, ip.TTL
		case *layers.IPv6:
			p.tos, p.ttl = ip.TrafficClass, ip.HopLimit
		}
		if udp, ok := g.TransportLayer().(*layers.UDP); ok {
			flow := g.NetworkLayer().NetworkFlow()
			src, _ := netip.AddrFromSlice(flow.Src().Raw())
			dst, _ := netip.AddrFromSlice(flow.Dst().Raw())
			p.src, p.dst = netip.AddrPortFrom(src, uint16(udp.SrcPort)), netip.AddrPortFrom(dst, uint16(udp.DstPort))
			p.data = udp.Payload
		}
		ps = append(ps, p)
	}
	return ps
}

// last waits for tap to have UDP packets, and returns the newest.
func last(t *testing.T, tap *nettest.Tap) packet {
	t.Helper()
	var ps []packet
	nettest.Until(t, "a packet on the wire", func() bool { ps = seen(tap); return len(ps) > 0 })
	return ps[len(ps)-1]
}
