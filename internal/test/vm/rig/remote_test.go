package rig

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestRemoteIsASocketOfTheServingHost(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	l, err := net.Listen("tcp", "127.0.0.1:0")
	nettest.Check(t, err)
	defer func() { _ = l.Close() }()
	go Serve(l, func(local netip.AddrPort) (c *net.UDPConn, err error) {
		err = p.B.Host.Do(func() error {
			c, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(local))
			return err
		})
		return c, err
	})
	control := l.Addr().(*net.TCPAddr).AddrPort()

	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		echo := nettest.Echo(t, p.A.Host, f.Addr(p.A, 0))
		remote, err := ListenRemote(control, f.Addr(p.B, 0))
		nettest.Check(t, err)
		nettest.Check(t, remote.SetReadDeadline(time.Now()))
		if _, _, err := remote.ReadFrom(nil); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a read past its deadline gave %v", err)
		}
		for _, size := range []int{0, 1, 9000} {
			sent := bytes.Repeat([]byte{7}, size)
			_, err := remote.WriteTo(sent, net.UDPAddrFromAddrPort(echo))
			nettest.Check(t, err)
			if got, from := nettest.Read(t, remote); !bytes.Equal(got, sent) || from != echo {
				t.Errorf("sent %d bytes to %v, got %d from %v", size, echo, len(got), from)
			}
		}
		bound := nettest.AddrPort(remote.LocalAddr())
		if _, err := ListenRemote(control, bound); err == nil || !strings.Contains(err.Error(), "in use") {
			t.Errorf("a second bind gave %v", err)
		}
		nettest.Check(t, remote.Close())
		nettest.ListenUDP(t, p.B.Host, bound) // Close has freed the port
	})
}
