package dgram_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestAnEmptyReadTakesNothing(t *testing.T) {
	likeASocket(t, func(s *subject) {
		read := func(size int) {
			n, err := s.Read(make([]byte, size))
			s.note("%d %s", n, findable(err))
		}
		read(0)
		s.arrive(3)
		read(0)
		read(9)
		s.check(s.SetDeadline(time.Now()))
		read(0)
		s.check(s.Close())
		read(0)
	})
}

func TestICMPErrorsAreNestedAsASockets(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := nettest.Pair(t, testenv.Options{})
		to := nettest.IPv4.Addr(p.B, 1)
		refusal := func(c net.Conn) error {
			nettest.Check(t, c.SetDeadline(time.Now().Add(nettest.Patience)))
			_, err := c.Write([]byte("x"))
			nettest.Check(t, err)
			_, err = c.Read(make([]byte, 1))
			return err
		}
		e := dgramtest.Dial(t, p.A.Host, dgram.Config{Path: path}, to)
		got, want := refusal(e), refusal(nettest.DialUDP(t, p.A.Host, to))
		if findable(got) != findable(want) || errors.Unwrap(got).Error() != errors.Unwrap(want).Error() || !dgram.IsICMP(got) {
			t.Errorf("got %v, want %v", got, want)
		}
		if _, err := e.Write(make([]byte, 1<<16)); err == nil || dgram.IsICMP(err) {
			t.Errorf("an oversize Write gave %v, as an ICMP error", err)
		}
	})
}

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

func TestAFlowHasOneLabelOnBothLanes(t *testing.T) {
	likeASocket(t, func(s *subject) {
		tap, labels := nettest.NewTap(s.t, s.pair.B), map[[3]byte]bool{}
		s.by(dgram.PathXDP, func() { s.send(nil) })
		s.by(dgram.PathKernel, func() {
			_, err := s.WriteTo(make([]byte, 3000), s.peer.LocalAddr())
			s.check(err)
		})
		nettest.Read(s.t, s.peer)
		nettest.Read(s.t, s.peer)
		for _, frame := range tap.Frames() {
			if ip := frame[14:]; ip[0]>>4 == 6 && (ip[6] == unix.IPPROTO_UDP || ip[6] == unix.IPPROTO_FRAGMENT) {
				labels[[3]byte(ip[1:])] = true
			}
		}
		s.note("%d labels", len(labels))
	})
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
