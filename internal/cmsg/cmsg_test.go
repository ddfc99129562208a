//go:build linux

package cmsg

import (
	"bytes"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"
)

func TestPutSourceMatchesPackageUnix(t *testing.T) {
	v4, v6 := netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("2001:db8::1")
	for addr, want := range map[netip.Addr][]byte{
		v4: unix.PktInfo4(&unix.Inet4Pktinfo{Ifindex: 7, Spec_dst: v4.As4()}),
		v6: unix.PktInfo6(&unix.Inet6Pktinfo{Ifindex: 7, Addr: v6.As16()}),
	} {
		oob := bytes.Repeat([]byte{0xff}, Room+1)[1:] // dirty and unaligned
		if got := oob[:PutSource(oob, addr.Is4(), addr, 7)]; !bytes.Equal(got, want) {
			t.Errorf("%v: got %x, want %x", addr, got, want)
		}
	}
}

// The kernel cuts the last message short if options set through Control fill the buffer.
func TestReceivedSkipsAMessageThatWasCutShort(t *testing.T) {
	for _, k := range []kind{pktinfo4, pktinfo6, tos4, class6, udpGRO, error4, error6} {
		oob := make([]byte, Room)
		n := PutClass(oob, false, 2)
		_, more := add(oob[n:], k, 0)
		for end := n; end <= n+more; end++ {
			var r Received
			if r.Parse(oob[:end]); r != (Received{ECN: 2}) || ParseError(oob[:end]) != (QueuedError{}) {
				t.Errorf("kind %#x, %d bytes: got %+v", k, end, r)
			}
		}
	}
}
