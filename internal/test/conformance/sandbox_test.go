package conformance

import (
	"cmp"
	"errors"
	"io"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// sandbox is a host whose endpoints run on a plain net.UDPConn, as on other systems.
type sandbox struct {
	host *testenv.Host
	lock func() error // restricts the calling thread for good
}

func (s sandbox) Do(fn func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // so that the thread ends with this goroutine
		if unix.Gettid() == unix.Getpid() {
			defer runtime.UnlockOSThread() // the main thread would not end
			result <- s.Do(fn)
			return
		}
		result <- s.host.Do(func() error {
			if err := s.lock(); err != nil {
				return err
			}
			return fn()
		})
	}()
	return <-result
}

// withoutNetlink does what systemd's RestrictAddressFamilies does.
func withoutNetlink() error {
	const load, equal, give = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_RET
	const callAt, argumentAt = 0, 16 // in struct seccomp_data, little-endian
	filter := []unix.SockFilter{
		{Code: load, K: callAt}, {Code: equal, K: unix.SYS_SOCKET, Jf: 3},
		{Code: load, K: argumentAt}, {Code: equal, K: unix.AF_NETLINK, Jf: 1},
		{Code: give, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EAFNOSUPPORT)}, {Code: give, K: unix.SECCOMP_RET_ALLOW},
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(program))); errno != 0 {
		return errno
	}
	return nil
}

func withoutProc(t *testing.T) func() error {
	empty := t.TempDir()
	return func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		return unix.Chroot(empty)
	}
}

func (s sandbox) open(t *testing.T, how opener, c dgram.Config, address string) (e *dgram.Endpoint) {
	t.Helper()
	nettest.Check(t, s.Do(func() (err error) {
		e, err = how(c, t.Context(), "udp", address)
		return err
	}))
	t.Cleanup(func() { _ = e.Abort() })
	nettest.Check(t, e.SetDeadline(time.Now().Add(nettest.Patience)))
	return e
}

func TestSuiteOnThePlainSocket(t *testing.T) {
	nettest.NoLeaks(t)
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		t.Parallel()
		env, p := onVeth(t, dgram.PathKernel, family)
		env.Plain, env.Stride, env.Do = true, 7, sandbox{p.A.Host, withoutNetlink}.Do
		env.Config.Interface = p.A.Name // which needs the host at opening
		env.Check = func(t testing.TB, e *dgram.Endpoint) {
			if err := e.Attach(t.Context(), p.A.Name); !errors.Is(err, syscall.EAFNOSUPPORT) {
				t.Fatalf("the endpoint is not on the plain socket: Attach gives %v", err)
			}
		}
		Run(t, env)
	})
}

func TestASandboxGetsThePlainSocket(t *testing.T) {
	for lacks, lock := range map[string]func() error{"AF_NETLINK": withoutNetlink, "/proc": withoutProc(t)} {
		p := nettest.Pair(t, testenv.Options{MTU: 1400})
		s, peer := sandbox{p.A.Host, lock}, nettest.Echo(t, p.B.Host, nettest.IPv4.Addr(p.B, 0))
		e := s.open(t, dgram.Config.Dial, dgram.Config{Interface: p.A.Name}, peer.String())
		if info := e.Info(); info.Path != dgram.PathKernel || !strings.Contains(info.Reason, lacks) || info.MaxPayload != 1372 {
			t.Errorf("without %s, Info is %+v", lacks, info)
		}
		_, err := e.Write([]byte("hello"))
		nettest.Check(t, err)
		if got, _ := nettest.Read(t, e); string(got) != "hello" {
			t.Errorf("without %s, the echo is %q", lacks, got)
		}
		err = s.Do(func() error {
			_, err := dgram.Config{Path: dgram.PathXDP}.Dial(t.Context(), "udp", peer.String())
			return err
		})
		if err == nil || !strings.Contains(err.Error(), lacks) {
			t.Errorf("without %s, PathXDP gives %v", lacks, err)
		}
	}
}

func TestFramingOnThePlainSocket(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		var l *dgram.Listener
		nettest.Check(t, sandbox{p.B.Host, withoutNetlink}.Do(func() (err error) {
			l, err = dgram.Config{}.ListenFramed(t.Context(), "udp", ":9000")
			return err
		}))
		defer l.Close()
		config, server := dgram.Config{Framed: true, ConfirmTimeout: nettest.Patience}, family.Addr(p.B, 9000)
		for _, dial := range []func() *dgram.Endpoint{
			func() *dgram.Endpoint {
				return sandbox{p.A.Host, withoutNetlink}.open(t, dgram.Config.Dial, config, server.String())
			},
			func() *dgram.Endpoint { return dgramtest.Dial(t, p.A.Host, config, server) },
		} {
			client := dial()
			_, err := client.Send([]byte("hello"), dgram.DeliveryComplete)
			nettest.Check(t, err)
			accepted, err := l.AcceptEndpoint(t.Context())
			nettest.Check(t, err)
			if got, _ := nettest.Read(t, accepted); string(got) != "hello" {
				t.Errorf("the server got %q", got)
			}
			nettest.Check(t, dgramtest.Completions(t, client, 1)[0].Err)
			nettest.Check(t, accepted.Abort())
			if _, err := client.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
				t.Errorf("after the server's Abort, Read gives %v", err)
			}
		}
	})
}

func TestThePlainSocketAnswersFromTheAddressAsked(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	nettest.Check(t, cmp.Or(p.A.AddAddr(netip.MustParsePrefix("198.18.0.53/24")), p.A.AddAddr(netip.MustParsePrefix("2001:db8::53/64"))))
	e := sandbox{p.A.Host, withoutNetlink}.open(t, dgram.Config.Listen, dgram.Config{Timestamps: true, TTL: 9, TOS: 32}, ":53")
	nettest.Check(t, e.JoinGroup(netip.MustParseAddr("239.1.2.3"), p.A.Name))
	for asked, want := range map[string]string{
		"198.18.0.1": "198.18.0.1", "198.18.0.53": "198.18.0.53", "2001:db8::1": "2001:db8::1", "2001:db8::53": "2001:db8::53",
		"198.18.0.255": "198.18.0.1", "239.1.2.3": "198.18.0.1",
	} {
		to, family := netip.AddrPortFrom(netip.MustParseAddr(asked), 53), nettest.IPv4
		if to.Addr().Is6() {
			family = nettest.IPv6
		}
		client, before := nettest.ListenUDP(t, p.B.Host, family.Addr(p.B, 0)), time.Now().Truncate(time.Microsecond)
		_, err := client.WriteToUDPAddrPort(nil, to)
		nettest.Check(t, err)
		_, err = e.Recv(func(m dgram.Message) {
			if _, err := e.SendMsg(m, 0); err != nil || m.Local != to.Addr() || m.Time().Before(before) || m.Time().After(time.Now()) {
				t.Errorf("the message to %v is %+v, of %v, and its reply gives %v", to, m, m.Time(), err)
			}
		})
		nettest.Check(t, err)
		if _, from := nettest.Read(t, client); from.Addr().String() != want {
			t.Errorf("asked %v, and %v answered", to, from)
		}
	}
}

func TestThePlainSocketIsHandedOver(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	s, addr := sandbox{p.A.Host, withoutNetlink}, nettest.IPv4.Addr(p.A, 9000)
	old := s.open(t, dgram.Config.Listen, dgram.Config{}, addr.String())
	file, err := old.File()
	nettest.Check(t, err)
	defer file.Close()
	conn, err := net.FilePacketConn(file)
	nettest.Check(t, err)
	var successor *dgram.Endpoint
	nettest.Check(t, s.Do(func() (err error) {
		successor, err = dgram.Config{}.Adopt(t.Context(), conn.(*net.UDPConn))
		return err
	}))
	defer successor.Close()
	nettest.Check(t, old.CloseRead())
	_, err = nettest.DialUDP(t, p.B.Host, addr).Write([]byte("hello"))
	nettest.Check(t, err)
	if _, err := old.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("after CloseRead, Read gives %v", err)
	}
	nettest.Check(t, old.Close())
	if got, _ := nettest.Read(t, successor); string(got) != "hello" {
		t.Errorf("the successor got %q", got)
	}
}
