package live

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// inherit returns what a successor gets of from's socket.
func inherit(t *testing.T, from interface{ File() (*os.File, error) }) *net.UDPConn {
	t.Helper()
	file, err := from.File()
	check(t, err)
	defer file.Close()
	return udpConnOf(t, file)
}

func udpConnOf(t *testing.T, file *os.File) *net.UDPConn {
	t.Helper()
	conn, err := net.FilePacketConn(file)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	socket, _ := conn.(*net.UDPConn)
	return socket
}

func takeOver(t *testing.T, h *testenv.Host, c dgram.Config, conn *net.UDPConn) *dgram.Endpoint {
	t.Helper()
	e := nettest.In(t, h, func() (*dgram.Endpoint, error) { return c.Adopt(t.Context(), conn) })
	t.Cleanup(func() { _ = e.Abort() })
	return e
}

func onSocket(t *testing.T, conn *net.UDPConn, fn func(fd int) error) {
	t.Helper()
	raw, err := conn.SyscallConn()
	check(t, err)
	check(t, raw.Control(func(fd uintptr) { err = fn(int(fd)) }))
	check(t, err)
}

func becomesFast(t *testing.T, e *dgram.Endpoint) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), nettest.Patience)
	defer cancel()
	for info := e.Info(); info.Path != dgram.PathXDP; {
		var err error
		if info, err = e.WaitInfo(ctx, info); err != nil {
			t.Fatalf("%v: %+v", err, info)
		}
	}
}

// echoAll answers until c ends.
func echoAll(c net.PacketConn) <-chan error {
	return background(func() error {
		for buf := make([]byte, 64); ; {
			n, from, err := c.ReadFrom(buf)
			if err != nil {
				return err
			}
			if w, ok := c.(net.Conn); ok && w.RemoteAddr() != nil {
				_, err = w.Write(buf[:n])
			} else {
				_, err = c.WriteTo(buf[:n], from)
			}
			if err != nil {
				return err
			}
		}
	})
}

func TestASocketPassesBetweenEndpointsAndPlainConns(t *testing.T) {
	for _, kind := range []string{"bound", "wildcard", "connected"} {
		t.Run(kind, func(t *testing.T) {
			nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
				nettest.NoLeaks(t)
				pair := nettest.Pair(t, testenv.Options{})
				h, addr := pair.A.Host, f.Addr(pair.A, port)
				c := auto(pair.A)
				client := nettest.DialUDP(t, pair.B.Host, addr)
				var plain *net.UDPConn
				switch kind {
				case "bound":
					plain = nettest.ListenUDP(t, h, addr)
				case "wildcard":
					plain = nettest.ListenUDP(t, h, wildcard(f))
				default:
					plain = nettest.In(t, h, func() (*net.UDPConn, error) {
						return net.DialUDP("udp", net.UDPAddrFromAddrPort(addr), net.UDPAddrFromAddrPort(nettest.AddrPort(client.LocalAddr())))
					})
				}
				served := echoAll(plain)
				traffic := startFlow(t, client, client)

				first := takeOver(t, h, c, inherit(t, plain))
				if got, want := first.LocalAddr(), plain.LocalAddr(); got.String() != want.String() || (first.RemoteAddr() != nil) != (kind == "connected") {
					t.Fatalf("the endpoint is %v to %v, and the socket was %v to %v", got, first.RemoteAddr(), want, plain.RemoteAddr())
				}
				check(t, plain.SetReadDeadline(time.Now()))
				wantErr(t, await(t, served), os.ErrDeadlineExceeded)
				check(t, plain.Close())
				served = echoAll(first)
				traffic.runsBy(t, byXDP, first)

				leave := func(e *dgram.Endpoint, next net.PacketConn) {
					nextServed := echoAll(next)
					traffic.advance(t)
					check(t, e.CloseRead())
					wantErr(t, await(t, served), io.EOF)
					traffic.advance(t)
					check(t, e.Close())
					served = nextServed
				}
				second := takeOver(t, h, c, inherit(t, first))
				leave(first, second)
				traffic.runsBy(t, byXDP, second)

				leave(second, inherit(t, second))
				traffic.advance(t)
				traffic.stop(t)
			})
		})
	}
}

func TestCloseReadDeliversWhatIsHeldAndLeavesTheRest(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	addr := nettest.IPv4.Addr(pair.A, port)
	e, client := dgramtest.Listen(t, pair.A.Host, fast, addr), nettest.DialUDP(t, pair.B.Host, addr)
	successor := inherit(t, e)
	say := func(text string) {
		_, err := client.Write([]byte(text))
		check(t, err)
	}
	hears := func(c net.PacketConn, want string) {
		t.Helper()
		if got, _ := nettest.Read(t, c); string(got) != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	say("first")
	say("held")
	hears(e, "first")
	time.Sleep(moment)
	check(t, e.CloseRead())
	check(t, e.CloseRead())
	say("later")
	hears(e, "held")
	wentBy(t, byXDP, e)
	for range 2 {
		_, err := e.Read(make([]byte, 8))
		wantErr(t, err, io.EOF)
	}
	_, err := e.TryRecv(func(dgram.Message) {})
	wantErr(t, err, io.EOF)
	hears(successor, "later")
	_, err = e.WriteTo([]byte("answer"), client.LocalAddr())
	check(t, err)
	hears(client, "answer")
}

// Any holder of a socket can clear O_NONBLOCK for all, as os.File's Fd does.
func TestASharedSocketMayBeInBlockingMode(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		pair := nettest.Pair(t, testenv.Options{})
		addr := nettest.IPv4.Addr(pair.A, port)
		plain := nettest.ListenUDP(t, pair.A.Host, addr)
		conn := inherit(t, plain)
		block := func() { onSocket(t, plain, func(fd int) error { return unix.SetNonblock(fd, false) }) }
		block()
		e := takeOver(t, pair.A.Host, dgram.Config{Path: path}, conn)
		if path == dgram.PathXDP {
			becomesFast(t, e)
		}
		block()
		read := func() error { _, err := e.Read(make([]byte, 8)); return err }

		check(t, await(t, background(func() error { _, err := e.TryRecv(func(dgram.Message) {}); return err })))
		check(t, e.SetReadDeadline(time.Now().Add(moment)))
		wantErr(t, await(t, background(read)), os.ErrDeadlineExceeded)
		check(t, e.SetReadDeadline(time.Time{}))
		served, client := echoAll(e), nettest.DialUDP(t, pair.B.Host, addr)
		traffic := startFlow(t, client, client)
		traffic.runsBy(t, usual(dgram.Config{Path: path}), e)
		traffic.stop(t)
		check(t, await(t, background(e.CloseRead)))
		wantErr(t, await(t, served), io.EOF)
		check(t, await(t, background(e.Close)))
	})
}

func TestAPlainSuccessorGetsNoMergedDatagrams(t *testing.T) {
	const segments, size = 5, 100
	pair := nettest.Pair(t, testenv.Options{})
	addr := nettest.IPv4.Addr(pair.A, port)
	e, client := dgramtest.Listen(t, pair.A.Host, merging(pair.A), addr), nettest.DialUDP(t, pair.B.Host, addr)
	onSocket(t, client, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_SEGMENT, size) })
	sendRun := func() {
		_, err := client.Write(make([]byte, segments*size))
		check(t, err)
	}
	sendRun() // which waits, merged, at the moment of File
	time.Sleep(moment)
	successor := inherit(t, e)
	check(t, e.CloseRead())
	sendRun()
	got := 0
	for _, c := range []net.PacketConn{e, successor} {
		check(t, c.SetReadDeadline(time.Now().Add(nettest.Patience)))
		for buf := make([]byte, segments*size); got < 2*segments; got++ {
			n, _, err := c.ReadFrom(buf)
			if errors.Is(err, io.EOF) {
				break
			}
			if err != nil || n != size {
				t.Fatalf("after %d datagrams a %T read %d bytes: %v", got, c, n, err)
			}
		}
	}
}

// A plain socket that is not connected never hears of ICMP errors, and a server that
// did would take one client's absence for its own failure.
func TestAPlainSuccessorGetsNoICMPErrors(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	addr := nettest.IPv4.Addr(pair.A, port)
	e := dgramtest.Listen(t, pair.A.Host, dgram.Config{}, addr)
	successor := inherit(t, e)
	check(t, e.CloseRead())
	check(t, e.Close())
	_, err := successor.WriteToUDPAddrPort([]byte("anyone?"), nettest.IPv4.Addr(pair.B, 1))
	check(t, err)
	nettest.Until(t, "the refusal", func() bool { return nettest.Counters(t, pair.B.Host).NoPorts == 1 })
	time.Sleep(moment)
	_, err = nettest.DialUDP(t, pair.B.Host, addr).Write([]byte("request"))
	check(t, err)
	nettest.Read(t, successor)
}

func TestAdoptKeepsTheSocketsHeaderOptions(t *testing.T) {
	const ttl = 7
	pair := nettest.Pair(t, testenv.Options{})
	peer := nettest.ListenUDP(t, pair.B.Host, nettest.IPv4.Addr(pair.B, port))
	receiver := ipv4.NewPacketConn(peer)
	check(t, receiver.SetControlMessage(ipv4.FlagTTL, true))
	check(t, peer.SetReadDeadline(time.Now().Add(nettest.Patience)))
	conn := nettest.DialUDP(t, pair.A.Host, nettest.IPv4.Addr(pair.B, port))
	check(t, ipv4.NewConn(conn).SetTTL(ttl))
	e := takeOver(t, pair.A.Host, fast, conn)
	wantErr(t, conn.Close(), net.ErrClosed)
	nettest.Until(t, "a datagram to leave by the ring", func() bool {
		_, err := e.Write([]byte("x"))
		check(t, err)
		if _, header, _, err := receiver.ReadFrom(make([]byte, 8)); err != nil || header.TTL != ttl {
			t.Fatalf("got %v, %v", header, err)
		}
		s := dgramtest.Settled(t, e)
		return s.Transmitted > s.KernelSent
	})
}

func TestAdoptNamesTheOptionThatNeedsTheKernel(t *testing.T) {
	set := func(level, name, value int) func(int) error {
		return func(fd int) error { return unix.SetsockoptInt(fd, level, name, value) }
	}
	for name, spoil := range map[string]func(fd int) error{
		"SO_NO_CHECK":        set(unix.SOL_SOCKET, unix.SO_NO_CHECK, 1),
		"UDP_SEGMENT":        set(unix.SOL_UDP, unix.UDP_SEGMENT, 500),
		"SO_MAX_PACING_RATE": set(unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE, 1<<20),
		"IP_OPTIONS":         func(fd int) error { return unix.SetsockoptString(fd, unix.SOL_IP, unix.IP_OPTIONS, "\x01\x01\x01\x01") },
		"filter": func(fd int) error {
			acceptAll := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: 1 << 16}
			return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1, Filter: &acceptAll})
		},
	} {
		t.Run(name, func(t *testing.T) {
			pair := nettest.Pair(t, testenv.Options{})
			addr := nettest.IPv4.Addr(pair.A, port)
			conn, client := nettest.ListenUDP(t, pair.A.Host, addr), nettest.DialUDP(t, pair.B.Host, addr)
			onSocket(t, conn, spoil)
			e := takeOver(t, pair.A.Host, auto(pair.A), conn)
			echoAll(e)
			traffic := startFlow(t, client, client)
			nettest.Until(t, "Info to name the option", func() bool { return strings.Contains(e.Info().Reason, name) })
			traffic.runsBy(t, byKernel, e)
			traffic.stop(t)
			if info := e.Info(); info.Path != dgram.PathKernel {
				t.Errorf("%+v", info)
			}
		})
	}
}

func TestASuccessorTakesTheInterfaceOnceAnotherProcessHasLeft(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	holder := spawn(t, pair.A.Host, job{Path: dgram.PathXDP, Addr: nettest.IPv4.Addr(pair.A, port+1)}, nil)
	holder.runsOn(t, dgram.PathXDP)
	addr := nettest.IPv4.Addr(pair.A, port)
	e := takeOver(t, pair.A.Host, fast, nettest.ListenUDP(t, pair.A.Host, addr))
	echoAll(e)
	client := nettest.DialUDP(t, pair.B.Host, addr)
	traffic := startFlow(t, client, client)
	traffic.runsBy(t, byKernel, e)
	holder.kill()
	becomesFast(t, e)
	traffic.runsBy(t, byXDP, e)
	traffic.stop(t)
}

func TestHandoverRefusesBadInput(t *testing.T) {
	nettest.NoLeaks(t)
	pair := nettest.Pair(t, testenv.Options{})
	h, addr := pair.A.Host, nettest.IPv4.Addr(pair.A, port)
	refused := func(ctx context.Context, in *testenv.Host, c dgram.Config, conn *net.UDPConn, want error) {
		t.Helper()
		wantErr(t, in.Do(func() error { _, err := c.Adopt(ctx, conn); return err }), want)
	}
	refused(t.Context(), h, fast, nil, syscall.EINVAL)
	refused(t.Context(), h, fast, new(net.UDPConn), syscall.EINVAL)
	closed := nettest.ListenUDP(t, h, addr)
	check(t, closed.Close())
	refused(t.Context(), h, fast, closed, net.ErrClosed)
	unbound := os.NewFile(uintptr(nettest.In(t, h, func() (int, error) { return unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0) })), "")
	defer unbound.Close()
	refused(t.Context(), h, fast, udpConnOf(t, unbound), syscall.EINVAL)

	// After each refusal the socket is still the caller's.
	conn := nettest.ListenUDP(t, h, addr)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	refused(cancelled, h, fast, conn, context.Canceled)
	refused(t.Context(), pair.B.Host, fast, conn, syscall.EXDEV)
	refused(t.Context(), h, dgram.Config{RxRing: 3}, conn, syscall.EINVAL)
	refused(t.Context(), h, dgram.Config{Interface: "nope0"}, conn, syscall.ENODEV)
	echoAll(conn)
	client := nettest.DialUDP(t, pair.B.Host, addr)
	startFlow(t, client, client).stop(t)

	e := dgramtest.Listen(t, h, dgram.Config{Framed: true}, netip.AddrPortFrom(addr.Addr(), 0))
	wantErr(t, e.CloseRead(), syscall.EINVAL)
	e = dgramtest.Listen(t, h, fast, netip.AddrPortFrom(addr.Addr(), 0))
	check(t, e.Close())
	wantErr(t, e.CloseRead(), net.ErrClosed)
	_, err := e.File()
	wantErr(t, err, net.ErrClosed)
}
