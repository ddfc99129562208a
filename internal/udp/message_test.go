package udp

import (
	"net/netip"
	"testing"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// idleUser hears of no errors, as these tests cause none.
type idleUser struct{ User }

func (idleUser) Zone(addr netip.Addr, _ int) netip.Addr { return addr }
func (idleUser) Veth(int) bool                          { return false }
func (idleUser) Traffic(int)                            {}

// loopback returns a dual-stack wildcard socket, and a datagram from it to itself
// that needs every kind of control message but UDP_SEGMENT.
func loopback(t testing.TB, addr string) (*Socket, batch.Datagram) {
	t.Helper()
	s, err := Open(Options{Local: netip.MustParseAddrPort("[::]:0"), DualStack: true, RecvBuffer: 1 << 20}, idleUser{})
	nettest.Check(t, err)
	t.Cleanup(s.Close)
	local, _ := s.Local()
	self := netip.MustParseAddr(addr)
	return s, batch.Datagram{Data: []byte("hello"), Peer: netip.AddrPortFrom(self, local.Port()), Source: self, ECN: 2}
}

func BenchmarkControlMessages(b *testing.B) {
	s, d := loopback(b, "127.0.0.1")
	r := s.NewReader(netip.IPv6Unspecified())
	_, _, err := s.Send([]batch.Datagram{d}, false)
	nettest.Check(b, err)
	nettest.Until(b, "the datagram", func() bool { return len(r.Read(1, nil)) == 1 })
	b.Run("write", func(b *testing.B) {
		out := new(scratch)
		for b.Loop() {
			s.address(out, 0, &d, d.Data, 1000)
		}
	})
	b.Run("read", func(b *testing.B) {
		for b.Loop() {
			r.next = 0
			r.open()
		}
	})
}
