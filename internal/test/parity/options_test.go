package parity

import (
	"bytes"
	"errors"
	"fmt"
	"math/bits"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// subject is a socket or an endpoint on a wildcard in A, and its peer in B.
type subject struct {
	socket
	t      *testing.T
	pair   *testenv.Pair
	family nettest.Family
	peer   *net.UDPConn
	at, to netip.AddrPort  // its address, and the peer's
	rings  *dgram.Endpoint // nil unless it has opened on them
	lines  []string
}

type socket interface {
	udpConn
	net.PacketConn
	syscall.Conn
}

// likeASocket runs a program on a net.UDPConn, and on endpoints, which must note the same.
func likeASocket(t *testing.T, program func(*subject)) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		t.Parallel()
		p := nettest.Pair(t, testenv.Options{})
		check(t, errors.Join(p.B.Host.Sysctl("ipv4/icmp_ratemask", "0"), p.B.Host.Sysctl("ipv6/icmp/ratelimit", "0")))
		peer := nettest.ListenUDP(t, p.B.Host, f.Addr(p.B, 9))
		var want []string
		for i, c := range []*dgram.Config{nil, {}, {Interface: p.A.Name}, {Interface: p.A.Name, Path: dgram.PathXDP, Firewall: dgram.FirewallBypass}} {
			s := &subject{t: t, pair: p, family: f, peer: peer, at: f.Addr(p.A, uint16(7000+i)), to: f.Addr(p.B, 9)}
			network, address := "udp"+pick(s, "4", "6"), fmt.Sprint(":", s.at.Port())
			s.socket = nettest.In(t, p.A.Host, func() (socket, error) {
				if c == nil {
					return net.ListenUDP(network, &net.UDPAddr{Port: int(s.at.Port())})
				}
				return c.Listen(t.Context(), network, address)
			})
			t.Cleanup(func() { _ = s.Close() })
			nettest.Check(t, s.SetDeadline(time.Now().Add(nettest.Patience)))
			if c != nil && c.Interface != "" {
				s.rings = s.socket.(*dgram.Endpoint)
				nettest.Until(t, "the rings to send", func() bool {
					before := s.rings.Stats().KernelSent
					s.send(nil)
					nettest.Read(t, peer)
					return s.rings.Stats().KernelSent == before
				})
			}
			program(s)
			if c == nil {
				want = s.lines
			} else if !slices.Equal(s.lines, want) {
				t.Errorf("configuration %d:\n%s\na socket:\n%s", i, strings.Join(s.lines, ""), strings.Join(want, ""))
			}
		}
	})
}

func pick[T string | int | []byte](s *subject, v4, v6 T) T {
	if s.family == nettest.IPv4 {
		return v4
	}
	return v6
}

func (s *subject) check(err error) {
	s.t.Helper()
	nettest.Check(s.t, err)
}

func (s *subject) note(format string, values ...any) {
	s.lines = append(s.lines, fmt.Sprintf(format+"\n", values...))
}

func (s *subject) set(level, name, value int) {
	s.t.Helper()
	setOption(s.t, s.socket, level, name, value)
}

func (s *subject) setIP(v4, v6, value int) {
	s.t.Helper()
	s.set(pick(s, unix.SOL_IP, unix.SOL_IPV6), pick(s, v4, v6), value)
}

func (s *subject) message(v4, v6 int, value int32) []byte {
	return nettest.ControlMessage(int32(pick(s, unix.SOL_IP, unix.SOL_IPV6)), int32(pick(s, v4, v6)), value)
}

func (s *subject) send(oob []byte) {
	s.t.Helper()
	_, _, err := s.WriteMsgUDPAddrPort([]byte("out"), oob, s.to)
	s.check(err)
}

// arrive has the peer send with a TTL of 255, a DSCP and an ECN bit.
func (s *subject) arrive(size int) {
	s.t.Helper()
	oob := slices.Concat(s.message(unix.IP_TTL, unix.IPV6_HOPLIMIT, 255), s.message(unix.IP_TOS, unix.IPV6_TCLASS, 0xb9))
	_, _, err := s.peer.WriteMsgUDPAddrPort(make([]byte, size), oob, s.at)
	s.check(err)
}

// by runs fn, in which an endpoint that has rings must carry all on them, or nothing.
func (s *subject) by(path dgram.Path, fn func()) {
	s.t.Helper()
	if s.rings == nil {
		fn()
		return
	}
	before := s.rings.Stats()
	fn()
	after := dgramtest.Settled(s.t, s.rings)
	all := after.Transmitted + after.Received - before.Transmitted - before.Received
	kernel := after.KernelSent + after.KernelReceived - before.KernelSent - before.KernelReceived
	if path == dgram.PathXDP && kernel != 0 || path == dgram.PathKernel && kernel != all {
		s.t.Errorf("the kernel carried %d of %d, want them on the path %v: %s", kernel, all, path, s.rings.Info().Reason)
	}
}

// noteWire sends, and notes the header that reaches the peer.
func (s *subject) noteWire(tap *nettest.Tap, oob []byte) {
	s.t.Helper()
	s.send(oob)
	nettest.Read(s.t, s.peer)
	for _, p := range tap.UDP() {
		switch ip := p.NetworkLayer().(type) {
		case *layers.IPv4:
			s.note("from %v tos %#x ttl %d options %d", ip.SrcIP, ip.TOS, ip.TTL, len(ip.Options))
		case *layers.IPv6:
			s.note("from %v class %#x hops %d next %d", ip.SrcIP, ip.TrafficClass, ip.HopLimit, ip.NextHeader)
		}
	}
}

func TestXNetsOptionsHoldOnTheRings(t *testing.T) {
	likeASocket(t, func(s *subject) {
		tap := nettest.NewTap(s.t, s.pair.B)
		link := &net.Interface{Index: s.pair.A.Index}
		if s.family == nettest.IPv4 {
			c := ipv4.NewPacketConn(s.socket)
			s.check(errors.Join(c.SetTOS(0xb8), c.SetTTL(9), c.JoinGroup(link, &net.UDPAddr{IP: net.IPv4(239, 1, 1, 1)})))
		} else {
			c := ipv6.NewPacketConn(s.socket)
			s.check(errors.Join(c.SetTrafficClass(0xb8), c.SetHopLimit(9), c.JoinGroup(link, &net.UDPAddr{IP: net.ParseIP("ff05::77")})))
		}
		s.by(dgram.PathXDP, func() {
			s.noteWire(tap, nil)
			s.noteWire(tap, s.message(unix.IP_TOS, unix.IPV6_TCLASS, 1))
		})
	})
}

func TestOptionsThatTheRingsLackLeaveTheSendToTheKernel(t *testing.T) {
	likeASocket(t, func(s *subject) {
		tap := nettest.NewTap(s.t, s.pair.B)
		for _, o := range []struct{ level, name, value int }{
			{unix.SOL_SOCKET, unix.SO_NO_CHECK, 1}, {unix.SOL_SOCKET, unix.SO_DONTROUTE, 1}, {unix.SOL_UDP, unix.UDP_SEGMENT, 1000},
			{unix.SOL_SOCKET, unix.SO_TIMESTAMPING, unix.SOF_TIMESTAMPING_SOFTWARE}, {unix.SOL_IP, unix.IP_TRANSPARENT, 1},
		} {
			s.set(o.level, o.name, o.value)
			s.by(dgram.PathKernel, func() { s.noteWire(tap, nil) })
			s.set(o.level, o.name, 0)
			s.by(dgram.PathXDP, func() { s.noteWire(tap, nil) })
		}
	})
}

func TestReadMsgUDPGivesWhatWasAskedFor(t *testing.T) {
	likeASocket(t, func(s *subject) {
		read := func(size, room int) {
			s.arrive(size)
			oob := make([]byte, room)
			n, oobn, flags, _, err := s.ReadMsgUDP(make([]byte, 4000), oob)
			s.check(err)
			s.note("%d %#x %x", n, flags&(unix.MSG_TRUNC|unix.MSG_CTRUNC), oob[:oobn])
		}
		s.by(dgram.PathXDP, func() {
			read(1, 256)
			for _, o := range [][2]int{{unix.IP_RECVTTL, unix.IPV6_RECVHOPLIMIT}, {unix.IP_PKTINFO, unix.IPV6_RECVPKTINFO}, {unix.IP_RECVTOS, unix.IPV6_RECVTCLASS}} {
				s.setIP(o[0], o[1], 1)
				read(0, 256)
				read(1000, 256)
			}
			for room := range 90 {
				read(1, room)
			}
			s.setIP(unix.IP_PKTINFO, unix.IPV6_RECVPKTINFO, 0)
			read(1, 256)
		})
		s.by(dgram.PathKernel, func() {
			read(3000, 256)
			s.setIP(unix.IP_RECVORIGDSTADDR, unix.IPV6_RECVORIGDSTADDR, 1)
			s.arrive(1)
			oob := make([]byte, 256)
			_, oobn, _, _, err := s.ReadMsgUDP(make([]byte, 1), oob)
			s.check(err)
			s.note("%d %v", oobn, bytes.Contains(oob, s.at.Addr().AsSlice()))
		})
	})
}

func TestWriteMsgUDPHonoursControlMessages(t *testing.T) {
	likeASocket(t, func(s *subject) {
		tap := nettest.NewTap(s.t, s.pair.B)
		ttl, class := s.message(unix.IP_TTL, unix.IPV6_HOPLIMIT, 5), s.message(unix.IP_TOS, unix.IPV6_TCLASS, 0x2a)
		s.by(dgram.PathXDP, func() {
			for _, oob := range [][]byte{ttl, class, nil, slices.Concat(class, s.through(s.pair.A.Index), ttl), s.through(s.pair.A.Index)} {
				s.noteWire(tap, oob)
			}
		})
		s.by(dgram.PathKernel, func() {
			s.noteWire(tap, slices.Concat(ttl, nettest.ControlMessage(unix.SOL_SOCKET, unix.SO_MARK, int32(3))))
			s.noteWire(tap, s.message(unix.IP_RETOPTS, unix.IPV6_DONTFRAG, int32(pick(s, 0x01010101, 1))))
		})
		for _, bad := range [][]byte{s.message(unix.IP_TTL, unix.IPV6_HOPLIMIT, 256), s.message(200, 200, 0), s.through(999)} {
			_, _, err := s.WriteMsgUDPAddrPort(nil, bad, s.to)
			s.note("%s", findable(err))
		}
	})
}

// through is PKTINFO with only an interface.
func (s *subject) through(index int) []byte {
	return pick(s, (&ipv4.ControlMessage{IfIndex: index}).Marshal(), (&ipv6.ControlMessage{IfIndex: index}).Marshal())
}

func TestAnInterfaceSelectsItsOwnRoutes(t *testing.T) {
	likeASocket(t, func(s *subject) {
		far, ip := netip.MustParseAddrPort(pick(s, "198.19.0.1:9", "[2001:db8:9::1]:9")), "ip -"+pick(s, "4", "6")
		if s.at.Port() == 7000 {
			nettest.Shell(s.t, s.pair.B.Host, fmt.Sprintf("%s address add %v dev lo", ip, far.Addr()))
			nettest.Shell(s.t, s.pair.A.Host, fmt.Sprintf("%s route add %v via %v table 7; %[1]s rule add oif %[4]s table 7", ip, far.Addr(), s.to.Addr(), s.pair.A.Name))
		}
		s.to = netip.AddrPortFrom(far.Addr(), s.at.Port())
		s.peer = nettest.ListenUDP(s.t, s.pair.B.Host, s.to)
		tap := nettest.NewTap(s.t, s.pair.B)
		s.by(dgram.PathXDP, func() { s.noteWire(tap, s.through(s.pair.A.Index)) })
		s.setIP(unix.IP_UNICAST_IF, unix.IPV6_UNICAST_IF, int(int32(bits.ReverseBytes32(uint32(s.pair.A.Index)))))
		s.by(dgram.PathKernel, func() { s.noteWire(tap, nil) })
		s.setIP(unix.IP_UNICAST_IF, unix.IPV6_UNICAST_IF, 0)
		s.set(unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, s.pair.A.Index)
		s.by(dgram.PathXDP, func() { s.noteWire(tap, nil) })
	})
}

func TestXNetReadsAndWritesTheDescriptor(t *testing.T) {
	likeASocket(t, func(s *subject) {
		var c interface {
			ReadBatch([]ipv4.Message, int) (int, error)
			WriteBatch([]ipv4.Message, int) (int, error)
		} = ipv6.NewPacketConn(s.socket)
		if s.family == nettest.IPv4 {
			c = ipv4.NewPacketConn(s.socket)
		}
		s.setIP(unix.IP_RECVTTL, unix.IPV6_RECVHOPLIMIT, 1)
		for _, port := range []uint16{1, 1, 1, 9} { // an unconnected socket hears nothing of a closed port
			to := net.UDPAddrFromAddrPort(netip.AddrPortFrom(s.to.Addr(), port))
			_, err := c.WriteBatch([]ipv4.Message{{Buffers: [][]byte{[]byte("raw")}, Addr: to}}, 0)
			s.check(err)
		}
		nettest.Read(s.t, s.peer)
		ms := []ipv4.Message{{Buffers: [][]byte{make([]byte, 9)}, OOB: make([]byte, 256)}}
		read := func(meanwhile func()) error {
			timer := time.AfterFunc(5*time.Millisecond, meanwhile)
			defer timer.Stop()
			_, err := c.ReadBatch(ms, 0)
			return err
		}
		s.check(read(func() { _, _ = s.peer.WriteToUDPAddrPort([]byte("in"), s.at) }))
		s.note("%d %v %x", ms[0].N, ms[0].Addr, ms[0].OOB[:ms[0].NN])
		s.by(dgram.PathKernel, func() {
			s.arrive(3)
			p, _ := nettest.Read(s.t, s.socket)
			s.note("%d", len(p))
		})
		s.note("%v", errors.Is(read(func() { _ = s.SetReadDeadline(time.Now()) }), os.ErrDeadlineExceeded))
		s.check(s.SetReadDeadline(time.Time{}))
		closed := make(chan error)
		s.note("%v", errors.Is(read(func() { closed <- s.Close() }), net.ErrClosed))
		s.check(<-closed)
		_, err := c.WriteBatch(ms, 0)
		s.note("%v", errors.Is(err, net.ErrClosed))
	})
}

func TestAConnectedEndpointHearsOfAClosedPortAfterARawWrite(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := nettest.Pair(t, testenv.Options{})
		to := nettest.IPv4.Addr(p.B, 1)
		for _, c := range []socket{nettest.DialUDP(t, p.A.Host, to), dgramtest.Dial(t, p.A.Host, dgram.Config{Path: path}, to)} {
			raw, err := c.SyscallConn()
			nettest.Check(t, err)
			nettest.Check(t, c.SetDeadline(time.Now().Add(nettest.Patience)))
			nettest.Check(t, raw.Write(func(fd uintptr) bool {
				_, err = unix.Write(int(fd), []byte("x"))
				return true
			}))
			nettest.Check(t, err)
			if _, err := c.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNREFUSED) {
				t.Errorf("%T: Read gave %v", c, err)
			}
			nettest.Until(t, "a Write to be refused", func() bool {
				_, err := c.Write([]byte("x"))
				return errors.Is(err, syscall.ECONNREFUSED)
			})
		}
	})
}

// As tracepath does.
func TestAProgramThatAsksForTheErrorQueueGetsIt(t *testing.T) {
	likeASocket(t, func(s *subject) {
		s.setIP(unix.IP_RECVERR, unix.IPV6_RECVERR, 1)
		_, _, err := s.WriteMsgUDPAddrPort([]byte("anyone?"), nil, netip.AddrPortFrom(s.to.Addr(), 1))
		s.check(err)
		_, err = s.Read(make([]byte, 1))
		s.note("%s", findable(err))
		raw, err := s.SyscallConn()
		s.check(err)
		s.check(raw.Control(func(fd uintptr) {
			p, oob := make([]byte, 16), make([]byte, 256)
			n, oobn, _, _, err := unix.Recvmsg(int(fd), p, oob, unix.MSG_ERRQUEUE)
			s.note("%q %x %v", p[:max(n, 0)], oob[:oobn], err)
		}))
		s.setIP(unix.IP_RECVERR, unix.IPV6_RECVERR, 0)
		s.by(dgram.PathXDP, func() { s.send(nil) })
		nettest.Read(s.t, s.peer)
	})
}

// As chrony does.
func TestAProgramGetsTheTimestampsOfItsSends(t *testing.T) {
	likeASocket(t, func(s *subject) {
		s.set(unix.SOL_SOCKET, unix.SO_TIMESTAMPING, unix.SOF_TIMESTAMPING_TX_SOFTWARE|unix.SOF_TIMESTAMPING_SOFTWARE)
		s.send(nil)
		nettest.Read(s.t, s.peer)
		raw, err := s.SyscallConn()
		s.check(err)
		s.check(raw.Control(func(fd uintptr) {
			n, oobn, _, _, err := unix.Recvmsg(int(fd), make([]byte, 256), make([]byte, 256), unix.MSG_ERRQUEUE)
			s.note("%d %d %v", n, oobn, err)
		}))
	})
}

func TestPKTINFOsInterfaceCarriesTheReply(t *testing.T) {
	both(t, dgram.Config{}, func(w *world, open opener, fast bool) {
		w.run(w.a, `$IP route add $FAR via $B1; $IP route add $FARNET via $B`)
		c, _ := open(w, w.address("ANY:7001"), netip.AddrPort{}).(socket)
		s := &subject{socket: c, t: w.t, family: w.family, to: w.address("FAR:9000")}
		peer := nettest.ListenUDP(w.t, w.b, s.to)
		for range rounds {
			s.send(s.through(w.links[0].A.Index))
			nettest.Read(w.t, peer)
		}
		if first, second := len(w.taps[0].UDP()), len(w.taps[1].UDP()); first != rounds || second != 0 {
			w.t.Errorf("veth0 carried %d and veth1 %d", first, second)
		}
		if n := nettest.Counters(w.t, w.a).OutDatagrams; fast && n == rounds {
			w.t.Error("the rings carried none")
		}
	})
}

func TestAFramedEndpointsDescriptorIsOnlyForOptions(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	e := dgramtest.Listen(t, p.A.Host, dgram.Config{Framed: true}, nettest.IPv4.Addr(p.A, 7))
	nettest.Check(t, ipv4.NewPacketConn(e).SetTTL(3))
	raw, err := e.SyscallConn()
	nettest.Check(t, err)
	if err := raw.Read(func(uintptr) bool { return true }); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("Read gave %v", err)
	}
}
