package conformance

import (
	"context"
	"errors"
	"net"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// lacking is how, on a thread without these capabilities.
func lacking(how opener, capabilities ...int) opener {
	return func(c dgram.Config, ctx context.Context, network, address string) (*dgram.Endpoint, error) {
		header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
		var had [2]unix.CapUserData
		if err := unix.Capget(&header, &had[0]); err != nil {
			return nil, err
		}
		less := had
		for _, c := range capabilities {
			less[c/32].Effective &^= 1 << (c % 32)
		}
		if err := unix.Capset(&header, &less[0]); err != nil {
			return nil, err
		}
		e, err := how(c, ctx, network, address)
		if restore := unix.Capset(&header, &had[0]); restore != nil {
			return nil, errors.Join(err, restore)
		}
		return e, err
	}
}

func TestOpenFailsInOneLine(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	const here, there = "198.18.0.1:9000", "198.18.0.2:9000"
	taken := nettest.AddrPort(nettest.ListenUDP(t, p.A.Host, nettest.IPv4.Addr(p.A, 0)).LocalAddr())
	dial, listen := opener(dgram.Config.Dial), opener(dgram.Config.Listen)
	xdp := dgram.Config{Path: dgram.PathXDP}

	for _, c := range []struct {
		name    string
		how     opener
		config  dgram.Config
		address string
		errno   error  // nil if the error has none
		says    string // the cause, then the remedy
	}{
		{"no CAP_NET_RAW", lacking(dial, unix.CAP_NET_RAW), xdp, there, syscall.EPERM, `CAP_NET_RAW.*(root|sudo|setcap)|(root|sudo|setcap).*CAP_NET_RAW`},
		{"no CAP_BPF", lacking(listen, unix.CAP_BPF, unix.CAP_SYS_ADMIN), xdp, here, syscall.EPERM, `CAP_BPF.*(root|sudo|setcap)|(root|sudo|setcap).*CAP_BPF`},
		{"no CAP_NET_ADMIN", lacking(dial, unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN), xdp, there, syscall.EPERM, `CAP_NET_ADMIN.*(root|sudo|setcap)|(root|sudo|setcap).*CAP_NET_ADMIN`},
		{"unknown interface", dial, dgram.Config{Path: dgram.PathXDP, Interface: "nosuch0"}, there, syscall.ENODEV, `nosuch0.*(use|list|check|see|choose)`},
		{"unknown interface is no reason to fall back", listen, dgram.Config{Interface: "nosuch0"}, here, syscall.ENODEV, `nosuch0.*(use|list|check|see|choose)`},
		{"no port", dial, xdp, "198.18.0.2", nil, `missing port.*use host:port`},
		{"port zero", dial, xdp, "198.18.0.2:0", syscall.EINVAL, `no port.*use host:port`},
		{"port too high", listen, xdp, "198.18.0.1:65536", nil, `65536.*use a port`},
		{"malformed address", dial, xdp, "198.18.0.256:9000", syscall.EINVAL, `198.18.0.256.*write it like`},
		{"port in use", listen, xdp, taken.String(), syscall.EADDRINUSE, `in use.*(another|other|stop|choose)`},
		{"local port in use", dial, dgram.Config{Path: dgram.PathXDP, LocalAddr: taken}, there, syscall.EADDRINUSE, `in use.*(another|other|stop|choose)`},
	} {
		t.Run(c.name, func(t *testing.T) {
			nettest.NoLeaks(t)
			err := p.A.Host.Do(func() error {
				e, err := c.how(c.config, t.Context(), "udp", c.address)
				if e != nil {
					t.Errorf("opened an endpoint: %+v", e.Info())
					return e.Abort()
				}
				return err
			})
			if _, dressed := errors.AsType[*net.OpError](err); !dressed || c.errno != nil && !errors.Is(err, c.errno) {
				t.Fatalf("got %v (%T), want a *net.OpError with %v", err, err, c.errno)
			}
			if line := err.Error(); strings.Contains(line, "\n") || !regexp.MustCompile("(?i)"+c.says).MatchString(line) {
				t.Errorf("got %q, want one line that matches %s", line, c.says)
			}
			t.Log(err)
			if nettest.Attached(t, p.A) {
				t.Error("a program is attached")
			}
		})
	}

	// The failures left nothing in the way, and Attached can tell.
	dgramtest.Listen(t, p.A.Host, xdp, nettest.IPv4.Addr(p.A, 9000))
	if !nettest.Attached(t, p.A) {
		t.Error("no program is attached for an open endpoint")
	}
}
