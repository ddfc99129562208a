//go:build linux

package connect

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/packet"
)

// The VM's tests compare the hash with the kernel's. These sums follow from its source.
func TestBondHash(t *testing.T) {
	v4 := packet.Flow{
		SrcMAC: [6]byte{2, 0, 1, 0, 3, 0x11}, DstMAC: [6]byte{5: 0x22}, VLAN: 7,
		Src: netip.MustParseAddrPort("198.18.0.1:4096"), Dst: netip.MustParseAddrPort("198.19.0.2:53"),
	}
	v6 := v4
	v6.Src, v6.Dst = netip.MustParseAddrPort("[2001:db8:1::1]:4096"), netip.MustParseAddrPort("[2001:db8::2]:53")
	for _, c := range []struct {
		policy      host.HashPolicy
		flow        packet.Flow
		little, big uint32
	}{
		{host.Layer2, v4, 0x833, 0x833},
		{host.Layer2, v6, 0x86ee, 0x86ee},
		{host.VLANSourceMAC, v4, 0x020317, 0x020317},
		{host.Layer23, v4, 0x03030a39, 0x00010939},
		{host.Layer23, v6, 0x0303846a, 0x0001876a},
		{host.Layer34, v4, 0x1b1b1b93, 0x08088893},
		{host.Layer34, v6, 0x1b1b1b93, 0x08088893},
	} {
		want := c.big
		if binary.NativeEndian.Uint16([]byte{1, 0}) == 1 {
			want = c.little
		}
		if got := newBondHash(c.policy, nil, c.flow).sum(c.flow.Src, c.flow.Dst); got != want {
			t.Errorf("%v to %v: got %#x, want %#x", c.policy, c.flow.Dst, got, want)
		}
	}
}

func TestAMemberWithoutRingsKeepsItsShare(t *testing.T) {
	senders := []*host.Link{{Index: 9, Carrier: true}, {Index: 7, Carrier: true}, {Index: 8, Carrier: true}}
	o := bondOutlets(host.Layer34, senders, map[int]int{9: 4096, 8: 2048, 6: 1024})
	if !slices.Equal(o.members, []int{9, 0, 8}) || o.maxFrame != 2048 || o.noCarrier {
		t.Errorf("got %+v", o)
	}
}
