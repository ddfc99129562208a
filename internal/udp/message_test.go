package udp

import (
	"net/netip"
	"testing"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func keepZone(addr netip.Addr, _ int) netip.Addr { return addr }

// loopback returns a dual-stack wildcard socket, and a datagram from it to itself
// that needs every kind of control message but UDP_SEGMENT.
func loopback(t testing.TB, addr string) (*Socket, batch.Datagram) {
	t.Helper()
	s, err := Open(Options{Local: netip.MustParseAddrPort("[::]:0"), DualStack: true, RecvBuffer: 1 << 20})
	nettest.Check(t, err)
	t.Cleanup(s.Close)
	local, _ := s.Local()
	self := netip.MustParseAddr(addr)
	return s, batch.Datagram{Data: []byte("hello"), Peer: netip.AddrPortFrom(self, local.Port()), Source: self, ECN: 2}
}

func BenchmarkControlMessages(b *testing.B) {
	s, d := loopback(b, "127.0.0.1")
	r := s.NewReader(2, netip.IPv6Unspecified(), keepZone)
	_, _, err := s.Send([]batch.Datagram{d})
	nettest.Check(b, err)
	nettest.Until(b, "the datagram", func() bool { return r.Read(make([]packet.Message, 1)) == 1 })
	b.Run("write", func(b *testing.B) {
		for b.Loop() {
			s.address(0, &d, d.Data, 1000)
		}
	})
	b.Run("read", func(b *testing.B) {
		for b.Loop() {
			r.open(0)
		}
	})
}
