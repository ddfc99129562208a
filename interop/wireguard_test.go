package interop_test

import (
	"bytes"
	"crypto/ecdh"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun/tuntest"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/interop/internal/rig"
	"github.com/xdpfab/xdpfab/interop/wgbind"
	"github.com/xdpfab/xdpfab/testenv"
)

const wgPort = 51820

// hosted opens a Bind inside a host, whichever of the device's goroutines asks.
type hosted struct {
	conn.Bind
	host *testenv.Host
}

func (b hosted) Open(port uint16) (fns []conn.ReceiveFunc, actual uint16, err error) {
	err = b.host.Do(func() (err error) {
		fns, actual, err = b.Bind.Open(port)
		return err
	})
	return fns, actual, err
}

func (b hosted) SetMark(mark uint32) error {
	return b.host.Do(func() error { return b.Bind.SetMark(mark) })
}

// tunnelEnd is a wireguard-go device whose tunnel interface is a pair of channels.
type tunnelEnd struct {
	*device.Device
	tun   *tuntest.ChannelTUN
	key   *ecdh.PrivateKey
	inner netip.Addr
}

func newTunnelEnd(t *testing.T, h *testenv.Host, bind conn.Bind, inner string) *tunnelEnd {
	t.Helper()
	key, err := ecdh.X25519().GenerateKey(rand.Reader)
	rig.Check(t, err)
	end := &tunnelEnd{tun: tuntest.NewChannelTUN(), key: key, inner: netip.MustParseAddr(inner)}
	end.Device = device.NewDevice(end.tun.TUN(), hosted{bind, h}, device.NewLogger(device.LogLevelError, inner+" "))
	t.Cleanup(end.Close)
	rig.Check(t, end.IpcSet(fmt.Sprintf("private_key=%x\nlisten_port=%d\n", key.Bytes(), wgPort)))
	rig.Check(t, end.Up())
	return end
}

// tunnel joins two ends. Only the caller is told where the other is.
func tunnel(t *testing.T, caller, callee *tunnelEnd, at netip.AddrPort) {
	t.Helper()
	peer := func(end *tunnelEnd) string {
		return fmt.Sprintf("public_key=%x\nallowed_ip=%v/32\n", end.key.PublicKey().Bytes(), end.inner)
	}
	rig.Check(t, callee.IpcSet(peer(caller)))
	rig.Check(t, caller.IpcSet(peer(callee)+fmt.Sprintf("endpoint=%v\n", at)))
	// At the end of a handshake two of wireguard-go's goroutines empty its queue,
	// which can reorder a burst, on kernel sockets too.
	caller.carrySome(t, callee, 1)
	callee.carrySome(t, caller, 1)
}

// carry sends a burst of packets through the tunnel, and expects each in order.
func (end *tunnelEnd) carry(t *testing.T, to *tunnelEnd) {
	t.Helper()
	end.carrySome(t, to, 50)
}

func (end *tunnelEnd) carrySome(t *testing.T, to *tunnelEnd, n int) {
	t.Helper()
	packets := make([][]byte, n)
	for i := range packets {
		p := append(tuntest.Ping(to.inner, end.inner), bytes.Repeat([]byte{byte(i)}, 27*i)...)
		p[2], p[3] = byte(len(p)>>8), byte(len(p)) // the IPv4 total length
		packets[i] = p
		end.tun.Outbound <- p
	}
	for i, want := range packets {
		select {
		case got := <-to.tun.Inbound:
			if !bytes.Equal(got, want) {
				t.Errorf("packet %d from %v arrived as %x", i, end.inner, got)
			}
		case <-time.After(rig.Patience):
			t.Fatalf("packet %d from %v did not arrive", i, end.inner)
		}
	}
}

func TestWireGuard(t *testing.T) {
	rig.EachFamily(t, func(t *testing.T, f rig.Family) {
		p := acquainted(t)
		bypassing(t, p.A, p.B)
		ours := newTunnelEnd(t, p.A.Host, wgbind.New(fast, f.Addr(p.A, 0).Addr()), "198.19.0.1")
		theirs := newTunnelEnd(t, p.B.Host, conn.NewStdNetBind(), "198.19.0.2")
		tunnel(t, ours, theirs, f.Addr(p.B, wgPort))
		for range 5 {
			ours.carry(t, theirs)
			theirs.carry(t, ours)
		}
	})
}

func TestWireGuardKeepsItsSourceAndFollowsNewSettings(t *testing.T) {
	p := acquainted(t)
	second := netip.MustParseAddr("198.18.0.77")
	rig.Check(t, p.A.AddAddr(netip.PrefixFrom(second, 24)))
	bind := wgbind.New(dgram.Config{Path: dgram.PathXDP, Interface: p.A.Name}, netip.Addr{})
	ours := newTunnelEnd(t, p.A.Host, bind, "198.19.0.1")
	theirs := newTunnelEnd(t, p.B.Host, conn.NewStdNetBind(), "198.19.0.2")
	tunnel(t, theirs, ours, netip.AddrPortFrom(second, wgPort))
	seenAt := func(want netip.AddrPort) {
		t.Helper()
		state, err := theirs.IpcGet()
		if err != nil || !strings.Contains(state, fmt.Sprintf("endpoint=%v\n", want)) {
			t.Errorf("the peer does not see us at %v: %v\n%s", want, err, state)
		}
	}

	theirs.carry(t, ours)
	ours.carry(t, theirs)
	seenAt(netip.AddrPortFrom(second, wgPort))

	rig.Check(t, ours.IpcSet("fwmark=7\n"))
	theirs.carry(t, ours)
	ours.carry(t, theirs)

	// A new port also clears the source address.
	rig.Check(t, ours.IpcSet("listen_port=4500\n"))
	ours.carry(t, theirs)
	theirs.carry(t, ours)
	seenAt(rig.IPv4.Addr(p.A, 4500))

	rig.Check(t, bind.Endpoint().Control(func(fd uintptr) {
		if mark, err := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK); mark != 7 {
			t.Errorf("the mark is %d, %v; want 7", mark, err)
		}
	}))
}

func TestWireGuardBindContract(t *testing.T) {
	p := rig.Pair(t, testenv.Options{})
	bind := hosted{wgbind.New(fast, p.A.IPv4), p.A.Host}
	expect := func(err, want error) {
		t.Helper()
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	taken := rig.AddrPort(rig.ListenUDP(t, p.A.Host, rig.IPv4.Addr(p.A, 0)).LocalAddr())
	_, _, err := bind.Open(taken.Port())
	expect(err, syscall.EADDRINUSE)

	fns, port, err := bind.Open(0)
	if err != nil || port == 0 {
		t.Fatalf("Open gave port %d, %v", port, err)
	}
	_, _, err = bind.Open(0)
	expect(err, conn.ErrBindAlreadyOpen)
	expect(bind.Send(nil, new(conn.StdNetEndpoint)), conn.ErrWrongEndpointType)
	if _, err := bind.ParseEndpoint("198.18.0.2"); err == nil {
		t.Error("ParseEndpoint took an address with no port")
	}
	peer, err := bind.ParseEndpoint("198.18.0.2:51820")
	rig.Check(t, err)

	rig.Check(t, errors.Join(bind.Close(), bind.Close()))
	expect(bind.Send([][]byte{{0}}, peer), net.ErrClosed)

	// The first Open's function stays ended.
	_, _, err = bind.Open(port)
	rig.Check(t, err)
	defer bind.Close()
	_, err = fns[0](make([][]byte, 1), make([]int, 1), make([]conn.Endpoint, 1))
	expect(err, net.ErrClosed)
}
