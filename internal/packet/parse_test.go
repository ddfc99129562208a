package packet

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

func decodes(l gopacket.DecodingLayer, b []byte) bool {
	return l.DecodeFromBytes(b, gopacket.NilDecodeFeedback) == nil
}

// judge is Parse by way of gopacket.
func judge(frame []byte, trustUnfinished bool) (m Message, ok bool) {
	var (
		eth layers.Ethernet
		tag layers.Dot1Q
	)
	if !decodes(&eth, frame) {
		return m, false
	}
	etherType, rest := eth.EthernetType, eth.Payload
	if etherType == layers.EthernetTypeDot1Q && decodes(&tag, rest) {
		etherType, rest = tag.Type, tag.Payload
	}
	var src, dst []byte
	switch etherType {
	case layers.EthernetTypeIPv4:
		// gopacket mends a length of zero, and one beyond the frame.
		var ip layers.IPv4
		if !decodes(&ip, rest) || ip.Version != 4 || ip.IHL != 5 || ip.NextLayerType() != layers.LayerTypeUDP ||
			ip.Protocol != layers.IPProtocolUDP || int(binary.BigEndian.Uint16(rest[2:])) != 20+len(ip.Payload) {
			return m, false
		}
		src, dst, rest, m.ECN = ip.SrcIP, ip.DstIP, ip.Payload, ip.TOS&3
	case layers.EthernetTypeIPv6:
		var ip layers.IPv6
		if len(rest) < 40 || rest[6] != 17 || !decodes(&ip, rest) || ip.Version != 6 || int(ip.Length) != len(ip.Payload) {
			return m, false
		}
		src, dst, rest, m.ECN = ip.SrcIP, ip.DstIP, ip.Payload, ip.TrafficClass&3
	default:
		return m, false
	}
	return judgeUDP(m, src, dst, rest, trustUnfinished)
}

func judgeUDP(m Message, src, dst, rest []byte, trustUnfinished bool) (_ Message, ok bool) {
	var udp layers.UDP
	if !decodes(&udp, rest) || int(udp.Length) != 8+len(udp.Payload) {
		return m, false
	}
	pseudo := gopacket.ComputeChecksum(src, gopacket.ComputeChecksum(dst, 17+uint32(udp.Length)))
	switch {
	case udp.Checksum == 0:
		ok = len(src) == 4
	case trustUnfinished && udp.Checksum == ^gopacket.FoldChecksum(pseudo):
		ok = true
	default:
		ok = gopacket.FoldChecksum(gopacket.ComputeChecksum(rest[:udp.Length], pseudo)) == 0
	}
	peer, _ := netip.AddrFromSlice(src)
	m.Local, _ = netip.AddrFromSlice(dst)
	m.Data, m.Peer = udp.Payload, netip.AddrPortFrom(peer, uint16(udp.SrcPort))
	return m, ok
}

func agree(t *testing.T, frame []byte, trustUnfinished bool) bool {
	t.Helper()
	var got Message
	ok := Parse(&got, frame[:len(frame):len(frame)], trustUnfinished)
	want, wantOK := judge(frame, trustUnfinished)
	if ok != wantOK || ok && !reflect.DeepEqual(got, want) {
		t.Fatalf("frame %x, trust %v:\n got %v %+v\nwant %v %+v", frame, trustUnfinished, ok, got, wantOK, want)
	}
	// What follows a frame in its chunk must not count.
	mem, run := slices.Concat([]byte{0xaa}, frame, random(2*runWindow)), make([]Message, 1)
	if ParseRun(run, mem, []Desc{{Addr: 1, Len: uint32(len(frame))}}) == 1 && (!wantOK || !reflect.DeepEqual(run[0], want)) {
		t.Fatalf("frame %x in a run:\n got %+v\nwant %v %+v", frame, run[0], wantOK, want)
	}
	return ok
}

func TestRunTakesEveryShortFrame(t *testing.T) {
	t.Run("ipv4", func(t *testing.T) { takesEveryShortFrame(t, flows["ipv4"], ethLen+ipv4Len+udpLen) })
	t.Run("ipv6", func(t *testing.T) { takesEveryShortFrame(t, flows["ipv6"], ethLen+ipv6Len+udpLen) })
}

func TestRunMixesFamiliesAndEndsWhereAZoneIsNeeded(t *testing.T) {
	for _, zoned := range []Flow{flow("[fe80::1]:1", "[2001:db8::1]:2", 0), flow("[2001:db8::1]:1", "[ff02::1]:2", 0)} {
		run := []Flow{flows["ipv6"], flows["ipv4"], flows["ipv4"], flows["ipv6"], flows["ipv6"], flows["ipv4"], zoned}
		mem, descs, ms := make([]byte, 512*len(run)), []Desc{}, make([]Message, len(run))
		for i, f := range run {
			descs = append(descs, Desc{Addr: uint64(512 * i), Len: uint32(copy(mem[512*i:], serialize(t, f, random(i))))})
		}
		if n := ParseRun(ms, mem, descs); n != len(run)-1 {
			t.Fatalf("took %d frames of %d", n, len(run))
		}
		for i, m := range ms[:len(run)-1] {
			if m.Peer != run[i].Src || m.Local != run[i].Dst.Addr() || len(m.Data) != i {
				t.Errorf("frame %d gives %+v", i, m)
			}
		}
	}
}

func takesEveryShortFrame(t *testing.T, f Flow, headers int) {
	const chunk = 512
	mem, descs := random((runWindow+1)*chunk), []Desc{}
	for size := range runWindow {
		frame := serialize(t, f, random(size))
		descs = append(descs, Desc{Addr: uint64(size * chunk), Len: uint32(copy(mem[size*chunk:], frame))})
	}
	ms := make([]Message, runWindow)
	if n := ParseRun(ms, mem, descs); n != runWindow-headers {
		t.Fatalf("took %d frames, want %d", n, runWindow-headers)
	}
	for size, m := range ms[:runWindow-headers] {
		if !bytes.Equal(m.Data, random(size)) || cap(m.Data) != size {
			t.Errorf("payload of %d bytes: got %x", size, m.Data)
		}
	}
	descs[3].Options = 1
	if ParseRun(ms, mem, descs) != 3 || ParseRun(ms[:2], mem, descs) != 2 || ParseRun(ms, mem[:chunk+100], descs) != 1 {
		t.Error("a run must end at a continued frame, with the messages, and before the end of memory")
	}
}

// withChecksum returns f's frame with a checksum field made from the sum of
// its pseudo-header.
func withChecksum(t testing.TB, f Flow, payload []byte, field func(pseudo uint16) uint16) []byte {
	t.Helper()
	frame, h := serialize(t, f, payload), NewHeader(f)
	addrs := append(f.Src.Addr().AsSlice(), f.Dst.Addr().AsSlice()...)
	pseudo := ^gopacket.FoldChecksum(gopacket.ComputeChecksum(addrs, uint32(17+8+len(payload))))
	binary.BigEndian.PutUint16(frame[h.Len()-2:], field(pseudo))
	return frame
}

func unfinished(pseudo uint16) uint16 { return pseudo }
func absent(uint16) uint16            { return 0 }

func TestChecksumsThatAreNotWhole(t *testing.T) {
	for name, f := range flows {
		frame := withChecksum(t, f, random(33), unfinished)
		if !agree(t, frame, true) || agree(t, frame, false) {
			t.Errorf("%s: an unfinished checksum must count only if trusted", name)
		}
		if agree(t, withChecksum(t, f, random(33), absent), true) != f.Dst.Addr().Is4() {
			t.Errorf("%s: only IPv4 may go without a checksum", name)
		}
	}
}

// Without a whole checksum nothing hides a missing check of another field.
func seeds(t testing.TB) (frames [][]byte) {
	t.Helper()
	for _, f := range flows {
		for _, size := range []int{0, 21, 150} {
			p := random(size)
			frames = append(frames, serialize(t, f, p), withChecksum(t, f, p, unfinished), withChecksum(t, f, p, absent))
		}
	}
	return frames
}

func TestEveryFlipAndCutMatchesGopacket(t *testing.T) {
	for _, frame := range seeds(t) {
		for i := range frame {
			agree(t, frame[:i], true)
			for bit := range 8 {
				flipped := bytes.Clone(frame)
				flipped[i] ^= 1 << bit
				agree(t, flipped, true)
				agree(t, flipped, false)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, frame := range seeds(f) {
		f.Add(frame, true)
	}
	f.Fuzz(func(t *testing.T, frame []byte, trustUnfinished bool) { agree(t, frame, trustUnfinished) })
}
