package dgram_test

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestControlReachesTheKernelSocket(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		for _, framed := range []bool{false, true} {
			p := nettest.Pair(t, testenv.Options{})
			addr := nettest.IPv4.Addr(p.A, 9000)
			e := dgramtest.Listen(t, p.A.Host, dgram.Config{Path: path, Framed: framed, Mark: 7}, addr)

			var bound netip.AddrPort
			var mark int
			nettest.Check(t, e.Control(func(fd uintptr) {
				mark, _ = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK)
				name, _ := unix.Getsockname(int(fd))
				if in, ok := name.(*unix.SockaddrInet4); ok {
					bound = netip.AddrPortFrom(netip.AddrFrom4(in.Addr), uint16(in.Port))
				}
			}))
			if bound != addr || mark != 7 {
				t.Errorf("framed=%v: the socket is bound to %v with mark %d, want %v and 7", framed, bound, mark, addr)
			}

			var op *net.OpError
			if err := e.Control(nil); !errors.Is(err, unix.EINVAL) || !errors.As(err, &op) || !strings.Contains(err.Error(), "nil function") {
				t.Errorf("framed=%v: Control(nil) gave %v, want an EINVAL that names the cause", framed, err)
			}
			nettest.Check(t, e.Close())
			err := e.Control(func(uintptr) { t.Error("the function ran after Close") })
			if !errors.Is(err, net.ErrClosed) || !errors.As(err, &op) {
				t.Errorf("framed=%v: Control after Close gave %#v, want net.ErrClosed in a *net.OpError", framed, err)
			}
		}
	})
}
