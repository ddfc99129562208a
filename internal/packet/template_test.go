package packet

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"testing"
)

func TestAnAimedTemplateMatchesGopacket(t *testing.T) {
	for name, f := range flows {
		template, frame, payload := NewTemplate(f), make([]byte, 256), random(33)
		for range 2000 {
			ip := f.Dst.Addr().AsSlice()
			for i := 4; i <= len(ip); i += 4 { // all ones and all zeros try the carries
				binary.BigEndian.PutUint32(ip[i-4:], []uint32{0, 1<<32 - 1, rand.Uint32(), rand.Uint32()}[rand.IntN(4)])
			}
			addr, _ := netip.AddrFromSlice(ip)
			f.Dst = netip.AddrPortFrom(addr, uint16(rand.Uint32()))
			want := serialize(t, f, payload)
			if addr.Is4() {
				template.Aim4(AddrOf(addr), f.Dst.Port())
			} else {
				label, first := rand.Uint32N(1<<20), want[template.ipAt():]
				template.Aim6(AddrOf(addr), f.Dst.Port(), label)
				binary.BigEndian.PutUint32(first, binary.BigEndian.Uint32(first)|label)
			}
			if got := frame[:template.Put(frame, payload, 0)]; !bytes.Equal(got, want) {
				t.Fatalf("%s to %v:\n got %x\nwant %x", name, f.Dst, got, want)
			}
			f.ID++
		}
	}
}
