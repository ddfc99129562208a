package parity

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"reflect"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestEndpointHasTheMethodsOfUDPConn(t *testing.T) {
	ours, theirs := reflect.ValueOf(new(dgram.Endpoint)), reflect.ValueOf(new(net.UDPConn))
	for method, want := range theirs.Methods() {
		if got := ours.MethodByName(method.Name); !got.IsValid() || got.Type() != want.Type() {
			t.Errorf("%s is %v, and net.UDPConn has %v", method.Name, got, want.Type())
		}
	}
}

type udpConn interface {
	net.Conn
	ReadFromUDP([]byte) (int, *net.UDPAddr, error)
	ReadMsgUDP(p, oob []byte) (n, oobn, flags int, addr *net.UDPAddr, err error)
	ReadMsgUDPAddrPort(p, oob []byte) (n, oobn, flags int, addr netip.AddrPort, err error)
	WriteToUDP([]byte, *net.UDPAddr) (int, error)
	WriteMsgUDP(p, oob []byte, addr *net.UDPAddr) (n, oobn int, err error)
	WriteMsgUDPAddrPort(p, oob []byte, addr netip.AddrPort) (n, oobn int, err error)
	SetReadBuffer(int) error
	SetWriteBuffer(int) error
}

// findable is what a program can learn of an error, short of its text.
func findable(err error) string {
	op, ok := errors.AsType[*net.OpError](err)
	if !ok {
		return fmt.Sprint(err)
	}
	var errno syscall.Errno
	if call, ok := op.Err.(*os.SyscallError); ok { //nolint:errorlint // as older programs do
		errno, _ = call.Err.(syscall.Errno) //nolint:errorlint // the same
	}
	_, addr := op.Err.(*net.AddrError)             //nolint:errorlint // the same
	_, network := op.Err.(net.UnknownNetworkError) //nolint:errorlint // the same
	return fmt.Sprint(op.Op, " errno:", errno, " address:", addr, " network:", network, " timeout:", op.Timeout(),
		" closed:", errors.Is(err, net.ErrClosed), " connected:", errors.Is(err, net.ErrWriteToConnected))
}

// useMethods uses two sockets, and says what it saw.
func useMethods(t *testing.T, listener, dialled udpConn, peer *net.UDPConn, family nettest.Family) (lines []string) {
	note := func(values ...any) {
		if err, ok := values[len(values)-1].(error); ok {
			values[len(values)-1] = findable(err)
		}
		lines = append(lines, fmt.Sprintln(values...))
	}
	heard := func() {
		p, from := nettest.Read(t, peer)
		note(string(p), from.Addr())
	}
	to, local, p := peer.LocalAddr().(*net.UDPAddr), listener.LocalAddr().(*net.UDPAddr), make([]byte, 4)
	source, stranger := (&ipv6.ControlMessage{Src: local.IP}).Marshal(), &net.UDPAddr{IP: net.ParseIP("2001:db8:7::1"), Port: 9}
	if family == nettest.IPv4 {
		source = (&ipv4.ControlMessage{Src: local.IP}).Marshal()
	}
	for _, data := range []string{"one", "too long", "", "four"} {
		_, err := peer.WriteToUDP([]byte(data), local)
		nettest.Check(t, err)
	}
	nettest.Check(t, listener.SetDeadline(time.Now().Add(nettest.Patience)))
	note(listener.ReadFromUDP(p))
	note(listener.ReadMsgUDP(p, nil))
	note(listener.ReadMsgUDP(p, make([]byte, 64)))
	note(listener.ReadMsgUDPAddrPort(p, nil))
	note(listener.WriteToUDP(p, to))
	heard()
	note(listener.WriteMsgUDP(p[:1], source, to))
	heard()
	note(listener.WriteMsgUDPAddrPort(p[:2], nil, to.AddrPort()))
	heard()
	note(dialled.WriteMsgUDP(p[:3], nil, nil))
	heard()
	note(dialled.WriteMsgUDPAddrPort(nil, nil, netip.AddrPort{}))
	heard()

	note(listener.WriteToUDP(p, stranger)) // of the other family, or without a route
	note(listener.WriteToUDP(p, &net.UDPAddr{IP: to.IP}))
	note(listener.WriteToUDP(make([]byte, 1<<16), to))
	note(listener.Write(p))
	note(dialled.WriteToUDP(p, stranger))
	note(listener.SetReadBuffer(30000), listener.SetWriteBuffer(20000))
	sizes := func(fd uintptr) {
		note(syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF))
		note(syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_SNDBUF))
	}
	raw, _ := listener.(syscall.Conn).SyscallConn()
	nettest.Check(t, raw.Control(sizes))
	nettest.Check(t, listener.SetDeadline(time.Now()))
	note(listener.ReadFromUDP(p))
	note(listener.WriteMsgUDP(p, nil, to))
	nettest.Check(t, listener.Close())
	_, _, _, _, err := listener.ReadMsgUDPAddrPort(p, nil)
	note(err)
	note(listener.SetReadBuffer(1))
	return lines
}

func TestMethodsAndErrorsAreAUDPConns(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
			p := nettest.Pair(t, testenv.Options{})
			peer, c := nettest.ListenUDP(t, p.B.Host, family.Addr(p.B, 9)), dgram.Config{Path: path, MaxDelay: -1}
			want := useMethods(t, nettest.ListenUDP(t, p.A.Host, family.Addr(p.A, 7)), nettest.DialUDP(t, p.A.Host, family.Addr(p.B, 9)), peer, family)
			got := useMethods(t, dgramtest.Listen(t, p.A.Host, c, family.Addr(p.A, 7)), dgramtest.Dial(t, p.A.Host, c, family.Addr(p.B, 9)), peer, family)
			for i := range want {
				if got[i] != want[i] {
					t.Errorf("step %d\n got %swant %s", i, got[i], want[i])
				}
			}
		})
	})
}

func TestOpeningFailsWithNetsTypes(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	nettest.ListenUDP(t, p.A.Host, nettest.IPv4.Addr(p.A, 7))
	for _, c := range []struct{ op, network, address string }{
		{"listen", "udp", "198.18.0.1:7"}, {"listen", "udp", "198.18.0.9:7"}, {"listen", "udp6", "198.18.0.1:8"},
		{"dial", "udp", "198.19.0.1:7"}, {"dial", "udp4", "[2001:db8::2]:7"}, {"dial", "udp", "198.18.0.2"},
		{"dial", "udp", "198.18.0.2:65536"}, {"dial", "udp5", "198.18.0.2:7"}, {"dial", "udp", "[fe80::1]:7"},
	} {
		var got, want error
		nettest.Check(t, p.A.Host.Do(func() error {
			if c.op == "dial" {
				_, got = dgram.Dial(c.network, c.address)
				_, want = net.Dial(c.network, c.address)
			} else {
				_, got = dgram.Listen(c.network, c.address)
				_, want = net.ListenPacket(c.network, c.address)
			}
			return nil
		}))
		if want == nil || findable(got) != findable(want) {
			t.Errorf("%v\n got %s: %v\nwant %s: %v", c, findable(got), got, findable(want), want)
		}
	}
}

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
