package quicconn_test

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/interop/internal/rig"
	"github.com/xdpfab/xdpfab/interop/quicconn"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var _ quic.OOBCapablePacketConn = (*quicconn.Conn)(nil)

func TestDescriptorIsTheKernelsUDPSocket(t *testing.T) {
	p := rig.Pair(t, testenv.Options{})
	addr := rig.IPv4.Addr(p.A, 443)
	c := quicconn.New(rig.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP}, addr))
	rig.Check(t, errors.Join(c.SetReadBuffer(20000), c.SetWriteBuffer(30000)))
	raw, err := c.SyscallConn()
	rig.Check(t, err)
	rig.Check(t, raw.Control(func(fd uintptr) {
		// The kernel doubles buffer sizes.
		for option, want := range map[int]int{unix.SO_PROTOCOL: unix.IPPROTO_UDP, unix.SO_RCVBUF: 40000, unix.SO_SNDBUF: 60000} {
			if got, err := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, option); got != want {
				t.Errorf("option %d is %d, %v; want %d", option, got, err, want)
			}
		}
		sa, err := unix.Getsockname(int(fd))
		if in, ok := sa.(*unix.SockaddrInet4); !ok || netip.AddrPortFrom(netip.AddrFrom4(in.Addr), uint16(in.Port)) != addr {
			t.Errorf("it is bound to %+v, %v; want %v", sa, err, addr)
		}
	}))
	done := func(uintptr) bool { return true }
	if raw.Read(done) == nil || raw.Write(done) == nil {
		t.Error("the descriptor can be used to bypass the endpoint")
	}
	rig.Check(t, c.Close())
	if err := c.SetReadBuffer(20000); err == nil {
		t.Error("SetReadBuffer succeeded after Close")
	}
}

func TestICMPErrorsFailNoCall(t *testing.T) {
	rig.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := rig.Pair(t, testenv.Options{})
		peer := rig.IPv4.Addr(p.B, 443)
		e := rig.Dial(t, p.A.Host, dgram.Config{Path: path}, peer)
		c := quicconn.New(e)
		rig.Check(t, c.SetDeadline(time.Now().Add(rig.Patience)))
		for sent := range uint64(2) {
			_, _, err := c.WriteMsgUDP([]byte("nobody there"), nil, nil)
			rig.Check(t, err)
			rig.Until(t, "port unreachable", func() bool { return e.Stats().ICMPErrors > sent })
		}

		_, err := rig.ListenUDP(t, p.B.Host, peer).WriteTo([]byte("here now"), e.LocalAddr())
		rig.Check(t, err)
		buf, oob := make([]byte, 4), make([]byte, 64)
		n, oobn, flags, from, err := c.ReadMsgUDP(buf, oob)
		rig.Check(t, err)
		var cm ipv4.ControlMessage
		rig.Check(t, cm.Parse(oob[:oobn]))
		if string(buf[:n]) != "here" || flags != unix.MSG_TRUNC || from.AddrPort() != peer || !cm.Dst.Equal(p.A.IPv4.AsSlice()) {
			t.Errorf("read %q with flags %#x from %v to %v", buf[:n], flags, from, cm.Dst)
		}
	})
}

func TestDropsAreLossAndOtherFailuresAreErrors(t *testing.T) { rig.EachPath(t, dropsAreLoss) }

// The kernel path's write gets ENOBUFS for such a drop.
func dropsAreLoss(t *testing.T, path dgram.Path) {
	p := rig.Pair(t, testenv.Options{})
	e := rig.Dial(t, p.A.Host, dgram.Config{Path: path, DontFragment: true}, rig.Echo(t, p.B.Host, rig.IPv4.Addr(p.B, 443)))
	c := quicconn.New(e)
	_, err := e.Write(nil) // a datagram that waits for its next hop would count as sent
	rig.Check(t, err)
	rig.Read(t, e)
	rig.Check(t, p.B.SetMTU(1280))
	for range 3 {
		if n, _, err := c.WriteMsgUDP(make([]byte, 1400), nil, nil); n != 1400 || err != nil {
			t.Errorf("a datagram that the device drops gave %d, %v", n, err)
		}
	}
	if s := rig.Settled(t, e); s.Failed != 3 {
		t.Errorf("the drops are not counted: %+v", s)
	}
	if _, _, err := c.WriteMsgUDP(make([]byte, 1600), nil, nil); !errors.Is(err, syscall.EMSGSIZE) {
		t.Errorf("an oversize write gave %v, want EMSGSIZE", err)
	}
	rig.Check(t, e.Abort())
	if _, _, err := c.WriteMsgUDP(nil, nil, nil); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a write after Abort gave %v", err)
	}
}
