package bpf

import (
	"encoding/binary"
	"net/netip"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/gopacket/gopacket"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var (
	ourMAC       = [6]byte{2, 1, 2, 3, 4, 5}
	local4       = netip.MustParseAddrPort("198.18.0.1:9000")
	peer4        = netip.MustParseAddrPort("198.18.0.2:4000")
	local6       = netip.MustParseAddrPort("[2001:db8::1]:9000")
	peer6        = netip.MustParseAddrPort("[2001:db8::2]:4000")
	bothFamilies = map[netip.AddrPort]netip.AddrPort{local4: peer4, local6: peer6}
)

const socketAt = 2

func rule(local netip.AddrPort, vlan uint16) Rule {
	return Rule{Local: local, MAC: ourMAC, VLAN: vlan, Base: socketAt, Queues: 1, MaxFrame: 1518}
}

// loaded returns a program with a socket at socketAt, and those rules. A test
// run never delivers, so the socket needs a ring but no interface.
func loaded(t testing.TB, rules ...Rule) *Program {
	t.Helper()
	p, err := Load(4)
	nettest.Check(t, err)
	t.Cleanup(func() { nettest.Check(t, p.Close()) })
	nettest.Check(t, p.Register(socketAt, xdpSocket(t)))
	for _, r := range rules {
		nettest.Check(t, p.Steer(r))
	}
	return p
}

func xdpSocket(t testing.TB) int {
	t.Helper()
	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	nettest.Check(t, err)
	t.Cleanup(func() { nettest.Check(t, unix.Close(fd)) })
	nettest.Check(t, unix.SetsockoptInt(fd, unix.SOL_XDP, unix.XDP_RX_RING, 64))
	return fd
}

func frame(from, to netip.AddrPort, vlan uint16, size int) []byte {
	h := packet.NewHeader(packet.Flow{DstMAC: ourMAC, VLAN: vlan, Src: from, Dst: to, TTL: 64})
	b := make([]byte, 128+size)
	return b[:h.Put(b, make([]byte, size), 0)]
}

// mendChecksum recomputes the checksum of the IPv4 header at ip.
func mendChecksum(ip []byte) {
	ip[10], ip[11] = 0, 0
	binary.BigEndian.PutUint16(ip[10:], gopacket.FoldChecksum(gopacket.ComputeChecksum(ip[:20], 0)))
}

// redirects runs the program on a frame from queue 0.
func redirects(t testing.TB, p *Program, frame []byte) bool {
	t.Helper()
	const pass, redirect = 2, 4
	verdict, err := p.objs.Xdpfab.Run(&ebpf.RunOptions{Data: frame})
	if err != nil || verdict != pass && verdict != redirect {
		t.Errorf("verdict %d, error %v", verdict, err)
	}
	return verdict == redirect
}

func expect(t *testing.T, p *Program, what string, frame []byte, want bool) {
	t.Helper()
	if got := redirects(t, p, frame); got != want {
		t.Errorf("%s: redirected is %v, want %v", what, got, want)
	}
}
