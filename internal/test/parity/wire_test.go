package parity

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// A router that fragments despite DF needs them to differ.
func TestDatagramsHaveIPv4IDsOfTheirOwn(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	to := nettest.IPv4.Addr(p.B, 9)
	peer, tap := nettest.ListenUDP(t, p.B.Host, to), nettest.NewTap(t, p.B)
	e := dgramtest.Dial(t, p.A.Host, dgram.Config{Path: dgram.PathXDP}, to)
	const count = 300
	for _, c := range []net.Conn{nettest.DialUDP(t, p.A.Host, to), e} {
		for range count {
			_, err := c.Write([]byte("x"))
			nettest.Check(t, err)
			nettest.Read(t, peer)
		}
		ids := map[uint16]bool{}
		for _, packet := range tap.UDP() {
			ids[packet.NetworkLayer().(*layers.IPv4).Id] = true
		}
		if len(ids) != count {
			t.Errorf("%T: %d IDs in %d datagrams", c, len(ids), count)
		}
	}
	if n := e.Stats().KernelSent; n > 0 {
		t.Errorf("the kernel sent %d", n)
	}
}

// The test is that router. With one ID for all, the half that is left of one datagram
// would be joined to a half of each later one.
func TestALostFragmentCostsOneDatagram(t *testing.T) {
	both(t, dgram.Config{}, func(w *world, open opener, _ bool) {
		if w.family == nettest.IPv6 { // whose routers never fragment
			return
		}
		const count, lost, head, cut = 100, 10, 14 + 20, 64
		c, peer := open(w, w.address("A:7001"), w.address("B:9000")), nettest.ListenUDP(w.t, w.b, w.address("B:9000"))
		for i := range count {
			_, err := c.Write(bytes.Repeat([]byte{byte(i)}, 100))
			check(w.t, err)
			nettest.Read(w.t, peer)
		}
		router := nettest.NewTap(w.t, w.links[0].A)
		for i, p := range w.taps[0].UDP() {
			ip, _ := p.NetworkLayer().(*layers.IPv4)
			ether, _ := p.LinkLayer().(*layers.Ethernet)
			for j, part := range [][]byte{p.Data()[head : head+cut], p.Data()[head+cut:]} {
				ip.Flags, ip.FragOffset = layers.IPv4MoreFragments*layers.IPv4Flag(1-j), uint16(j*cut/8)
				frame, complete := gopacket.NewSerializeBuffer(), gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
				check(w.t, gopacket.SerializeLayers(frame, complete, ether, ip, gopacket.Payload(part)))
				if i != lost || j != 0 {
					router.Inject(frame.Bytes())
				}
			}
		}
		for range count - 1 {
			nettest.Read(w.t, peer)
		}
	})
}

func TestAFlowHasOneLabelOnBothLanes(t *testing.T) {
	likeASocket(t, func(s *subject) {
		tap := nettest.NewTap(s.t, s.pair.B)
		s.by(dgram.PathXDP, func() { s.send(nil) })
		s.by(dgram.PathKernel, func() {
			_, err := s.WriteTo(make([]byte, 3000), s.peer.LocalAddr())
			s.check(err)
		})
		nettest.Read(s.t, s.peer)
		nettest.Read(s.t, s.peer)
		s.set(unix.SOL_SOCKET, unix.SO_DONTROUTE, 1)
		s.by(dgram.PathKernel, func() { s.send(nil) })
		nettest.Read(s.t, s.peer)
		s.note("%d labels", len(labels(tap)))
	})
}

func labels(tap *nettest.Tap) map[[3]byte]bool {
	seen := map[[3]byte]bool{}
	for _, frame := range tap.Frames() {
		if ip := frame[14:]; ip[0]>>4 == 6 && (ip[6] == unix.IPPROTO_UDP || ip[6] == unix.IPPROTO_FRAGMENT) {
			seen[[3]byte(ip[1:])] = true
		}
	}
	return seen
}

func TestAConnectedFlowKeepsItsLabelAsTheRingsComeAndGo(t *testing.T) {
	t.Parallel()
	p := nettest.Pair(t, testenv.Options{})
	to := nettest.IPv6.Addr(p.B, 9)
	peer, tap := nettest.ListenUDP(t, p.B.Host, to), nettest.NewTap(t, p.B)
	e := dgramtest.Dial(t, p.A.Host, dgram.Config{}, to)
	write := func() (byRings bool) {
		before := e.Stats().KernelSent
		_, err := e.Write([]byte("x"))
		check(t, err)
		nettest.Read(t, peer)
		return e.Stats().KernelSent == before
	}
	for range 2 {
		if write() {
			t.Fatal("a new endpoint has rings")
		}
	}
	check(t, e.Attach(t.Context(), p.A.Name))
	nettest.Until(t, "the rings to send", write)
	nettest.Detach(t, p.A)
	nettest.Until(t, "the socket to send", func() bool { return !write() })
	if seen := labels(tap); len(seen) != 1 || seen[[3]byte{}] {
		t.Errorf("the labels are %v", seen)
	}
}

// The kernel hashes a label that it is given, and not one of its own.
func TestALabelMovesNoFlowToAnotherNextHop(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	a, b, err := testenv.Join(p.A.Host, p.B.Host, 1, testenv.Options{})
	nettest.Check(t, err)
	nettest.Shell(t, p.A.Host, fmt.Sprintf("ip route add 2001:db8:9::/64 nexthop via %v nexthop via %v", p.B.IPv6, b.IPv6))
	nettest.Shell(t, p.B.Host, "ip route add local 2001:db8:9::/64 dev lo")
	peer := nettest.ListenUDP(t, p.B.Host, netip.MustParseAddrPort("[::]:9"))
	e := dgramtest.Listen(t, p.A.Host, dgram.Config{Interface: a.Name}, netip.AddrPortFrom(a.IPv6, 7))
	socket := nettest.ListenUDP(t, p.A.Host, netip.AddrPortFrom(a.IPv6, 8))
	tap := nettest.NewTap(t, b)
	for i := range 24 {
		var took [2]bool
		for j, c := range []net.PacketConn{socket, e} {
			_, err := c.WriteTo(make([]byte, 3000), &net.UDPAddr{IP: net.ParseIP(fmt.Sprint("2001:db8:9::", i+1)), Port: 9})
			nettest.Check(t, err)
			nettest.Read(t, peer)
			took[j] = slices.ContainsFunc(tap.Frames(), func(frame []byte) bool { return len(frame) > 1000 })
		}
		if took[0] != took[1] {
			t.Errorf("peer %d: a socket and the endpoint took the second link: %v", i, took)
		}
	}
}

func TestAnExclusiveLabelOfAnotherSocketFailsNoSend(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	to := nettest.IPv6.Addr(p.B, 9)
	peer := nettest.ListenUDP(t, p.B.Host, to)
	raw, err := nettest.DialUDP(t, p.A.Host, to).SyscallConn()
	nettest.Check(t, err)
	const manager, exclusive, create = 32, 1, 1 // IPV6_FLOWLABEL_MGR, and its struct in6_flowlabel_req
	request := append(to.Addr().AsSlice(), make([]byte, 16)...)
	request[19], request[21] = 7, exclusive
	binary.NativeEndian.PutUint16(request[22:], create)
	nettest.Check(t, raw.Control(func(fd uintptr) { err = syscall.SetsockoptString(int(fd), unix.SOL_IPV6, manager, string(request)) }))
	nettest.Check(t, err)
	_, err = dgramtest.Dial(t, p.A.Host, dgram.Config{Path: dgram.PathXDP}, to).Write(make([]byte, 3000))
	nettest.Check(t, err)
	nettest.Read(t, peer)
}
