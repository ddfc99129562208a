package live

import (
	"bytes"
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// A craft makes frames out of an ordinary packet, of which a kernel socket
// receives want datagrams.
type craft struct {
	only   nettest.Family // 0 for both
	want   int
	frames func(p packet) [][]byte
}

func one(fn func(packet) []byte) func(packet) [][]byte {
	return func(p packet) [][]byte { return [][]byte{fn(p)} }
}

func with(edit func(*packet)) func(packet) [][]byte {
	return one(func(p packet) []byte { edit(&p); return p.frame() })
}

func withIPv4(edit func(*layers.IPv4)) func(packet) [][]byte {
	return one(func(p packet) []byte {
		ip, _ := p.ip(layers.IPProtocolUDP).(*layers.IPv4)
		edit(ip)
		return p.around(ip, p.udp())
	})
}

func withUDP(edit func(udp []byte) []byte) func(packet) [][]byte {
	return one(func(p packet) []byte { return p.around(p.ip(layers.IPProtocolUDP), edit(p.udp())) })
}

func withField(offset int, value uint16) func(packet) [][]byte {
	return withUDP(func(udp []byte) []byte { binary.BigEndian.PutUint16(udp[offset:], value); return udp })
}

func withExtension(kind layers.IPProtocol, header ...byte) func(packet) [][]byte {
	return one(func(p packet) []byte { return p.extended(kind, header, p.udp()) })
}

func from(addr string) func(packet) [][]byte {
	return with(func(p *packet) { p.src = netip.AddrPortFrom(netip.MustParseAddr(addr), p.src.Port()) })
}

func tagged(id byte) func(packet) [][]byte {
	return one(func(p packet) []byte { return slices.Insert(p.frame(), 12, 0x81, 0, 0xa0, id) })
}

const (
	v4, v6                 = nettest.IPv4, nettest.IPv6
	udpLength, udpChecksum = 4, 6
)

var crafts = map[string]craft{
	"ordinary":          {0, 1, one(packet.frame)},
	"empty and padded":  {0, 1, with(func(p *packet) { p.data = nil })},
	"odd length":        {0, 1, with(func(p *packet) { p.data = p.data[:31] })},
	"source port 0":     {0, 1, with(func(p *packet) { p.src = netip.AddrPortFrom(p.src.Addr(), 0) })},
	"broadcast MAC":     {0, 1, with(func(p *packet) { p.dstMAC = layers.EthernetBroadcast })},
	"priority tag":      {0, 1, tagged(0)},
	"frame trailer":     {0, 1, one(func(p packet) []byte { return append(p.frame(), "trailer"...) })},
	"surplus after UDP": {0, 1, withUDP(func(udp []byte) []byte { return append(udp, "surplus"...) })},
	"checksum of all ones": {0, 1, with(func(p *packet) {
		p.data = []byte{0, 0}
		p.data = p.udp()[udpChecksum:][:2]
	})},
	"twice":              {0, 2, func(p packet) [][]byte { return [][]byte{p.frame(), p.frame()} }},
	"fragments":          {0, 1, packet.fragments},
	"fragments reversed": {0, 1, func(p packet) [][]byte { f := p.fragments(); return [][]byte{f[1], f[0]} }},

	"no checksum":   {v4, 1, withField(udpChecksum, 0)},
	"TTL 0":         {v4, 1, withIPv4(func(ip *layers.IPv4) { ip.TTL = 0 })},
	"reserved flag": {v4, 1, withIPv4(func(ip *layers.IPv4) { ip.Flags = layers.IPv4EvilBit | layers.IPv4DontFragment })},
	"IP options": {v4, 1, withIPv4(func(ip *layers.IPv4) {
		ip.Options = slices.Repeat([]layers.IPv4Option{{OptionType: 1, OptionLength: 1}}, 4)
	})},
	"hop-by-hop options":  {v6, 1, withExtension(layers.IPProtocolIPv6HopByHop, 17, 0, 1, 4, 0, 0, 0, 0)},
	"destination options": {v6, 1, withExtension(layers.IPProtocolIPv6Destination, 17, 0, 1, 4, 0, 0, 0, 0)},
	"atomic fragment":     {v6, 1, withExtension(layers.IPProtocolIPv6Fragment, 17, 0, 0, 0, 0, 0, 0, 9)},
	"link-local source":   {v6, 1, from("fe80::9")},
	"source off the link": {v4, 1, from("198.19.0.9")},

	"wrong checksum":    {0, 0, withField(udpChecksum, 0x1234)},
	"damaged payload":   {0, 0, withUDP(func(udp []byte) []byte { udp[20] ^= 1; return udp })},
	"UDP length long":   {0, 0, withField(udpLength, 41)},
	"UDP length 7":      {0, 0, withField(udpLength, 7)},
	"half a UDP header": {0, 0, withUDP(func(udp []byte) []byte { return udp[:4] })},
	"cut short":         {0, 0, one(func(p packet) []byte { f := p.frame(); return f[:len(f)-1] })},
	"another MAC":       {0, 0, with(func(p *packet) { p.dstMAC = otherMAC })},
	"another port":      {0, 0, with(func(p *packet) { p.dst = netip.AddrPortFrom(p.dst.Addr(), port+1) })},
	"another address":   {0, 0, with(func(p *packet) { p.dst = at(p.src.Addr().Next()) })},
	"another VLAN":      {0, 0, tagged(5)},
	"lone fragment":     {0, 0, func(p packet) [][]byte { return p.fragments()[:1] }},

	"wrong IP checksum": {v4, 0, one(func(p packet) []byte { f := p.frame(); f[ethSize+10] ^= 1; return f })},
	"own source":        {v4, 0, from("198.18.0.1")},
	"loopback source":   {v4, 0, from("127.0.0.1")},
	"zero source":       {v4, 0, from("0.0.0.0")},
	"group source":      {v4, 0, from("239.1.2.3")},
	"broadcast source":  {v4, 0, from("255.255.255.255")},
	"to loopback":       {v4, 0, with(func(p *packet) { p.dst = at(netip.MustParseAddr("127.0.0.1")) })},
	"no checksum 6":     {v6, 0, withField(udpChecksum, 0)},
	"loopback source 6": {v6, 0, from("::1")},
	"group source 6":    {v6, 0, from("ff05::123")},
	"to loopback 6":     {v6, 0, with(func(p *packet) { p.dst = at(netip.IPv6Loopback()) })},
	"unknown option":    {v6, 0, withExtension(layers.IPProtocolIPv6Destination, 17, 0, 0x7e, 4, 0, 0, 0, 0)},
}

func TestReceivesWhatASocketWould(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		w := newTwins(t, f, nil)
		for _, name := range slices.Sorted(maps.Keys(crafts)) {
			if c := crafts[name]; c.only == 0 || c.only == f {
				t.Run(name, func(t *testing.T) { w.agree(t, c.want, c.frames(w.ordinary())...) })
			}
		}
		nettest.Until(t, "the rings", func() bool { return w.reopen(t) })
		before := w.e.Stats()
		w.agree(t, 0, crafts["wrong checksum"].frames(w.ordinary())...)
		if s := w.e.Stats(); s.Invalid != before.Invalid+1 || s.Dropped != before.Dropped+1 {
			t.Errorf("a wrong checksum took the stats from %+v to %+v", before, s)
		}
	})
}

// Each header byte takes several values, both as damage and under checksums
// that are right for it.
func TestEveryHeaderByte(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		w := newTwins(t, f, nil)
		p := w.ordinary()
		good, accepted, tried := p.frame(), 0, 0
		for i := range len(good) - len(p.data) {
			for _, value := range []byte{0, 0x7f, 0xe0, 0xff, good[i] + 1, good[i] - 1, good[i] ^ 0x10, good[i] ^ 0x20, good[i] ^ 0x80} {
				frame := bytes.Clone(good)
				frame[i] = value
				got, err := w.differ(t, frame, resummed(f, frame))
				if err != nil {
					t.Errorf("byte %d = %#x: %v", i, value, err)
				}
				accepted, tried = accepted+len(got), tried+2
			}
		}
		if accepted < tried/10 || accepted > tried*9/10 {
			t.Errorf("the kernel accepted %d of %d frames, so they test little", accepted, tried)
		}
	})
}

// resummed returns frame with checksums that fit its other fields.
func resummed(f nettest.Family, frame []byte) []byte {
	frame = bytes.Clone(frame)
	fill := func(field []byte, covered ...[]byte) {
		clear(field[:2])
		binary.BigEndian.PutUint16(field, gopacket.FoldChecksum(gopacket.ComputeChecksum(slices.Concat(covered...), 0)))
	}
	ip := frame[ethSize:]
	addrs, udp := ip[8:40], ip[40:]
	if f == v4 {
		addrs, udp = ip[12:20], ip[20:]
		fill(ip[10:], ip[:20])
	}
	length := min(int(binary.BigEndian.Uint16(udp[udpLength:])), len(udp))
	fill(udp[udpChecksum:], addrs, []byte{0, unix.IPPROTO_UDP}, udp[udpLength:][:2], udp[:length])
	return frame
}
