package dnsconn_test

import (
	"errors"
	"net"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/interop/dnsconn"
	"github.com/xdpfab/xdpfab/interop/internal/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// With no MaxDelay and no reader, nothing but the adapter flushes.
func each(t *testing.T, fn func(*testing.T, *dgram.Endpoint, *net.UDPConn)) {
	rig.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := rig.Pair(t, testenv.Options{})
		e := rig.Listen(t, p.A.Host, dgram.Config{Path: path, MaxDelay: -1}, rig.IPv4.Addr(p.A, 53))
		fn(t, e, rig.ListenUDP(t, p.B.Host, rig.IPv4.Addr(p.B, 0)))
	})
}

func TestRepliesShareKicksAndNoneIsStranded(t *testing.T) {
	// On one core every writer is ready when the first yields.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	each(t, func(t *testing.T, e *dgram.Endpoint, client *net.UDPConn) {
		c := dnsconn.New(e)
		for burst := 1; burst <= 50; burst++ {
			var writers sync.WaitGroup
			for range burst {
				writers.Go(func() {
					if n, err := c.WriteTo([]byte("reply"), client.LocalAddr()); n != 5 || err != nil {
						t.Errorf("WriteTo = %d, %v", n, err)
					}
				})
			}
			writers.Wait()
			for range burst {
				rig.Read(t, client)
			}
		}
		if s := e.Stats(); s.Kicks > s.Accepted/4 {
			t.Errorf("%d kicks for %d replies", s.Kicks, s.Accepted)
		}
	})
}

func TestWriteToKeepsTheSocketsManners(t *testing.T) {
	each(t, func(t *testing.T, e *dgram.Endpoint, client *net.UDPConn) {
		c := dnsconn.New(e)
		_, err := c.WriteTo(make([]byte, 4096), client.LocalAddr())
		rig.Check(t, err)
		if got, _ := rig.Read(t, client); len(got) != 4096 {
			t.Errorf("an oversize reply arrived with %d bytes", len(got))
		}
		for _, bad := range []net.Addr{nil, (*net.UDPAddr)(nil), &net.TCPAddr{}, &net.UDPAddr{IP: net.IPv4(198, 18, 0, 2), Port: 70000}} {
			if _, err := c.WriteTo(nil, bad); !errors.Is(err, syscall.EINVAL) {
				t.Errorf("WriteTo %#v gave %v, want EINVAL", bad, err)
			}
		}
		rig.Check(t, c.Close())
		if _, err := c.WriteTo(nil, client.LocalAddr()); !errors.Is(err, net.ErrClosed) {
			t.Errorf("WriteTo after Close gave %v", err)
		}
	})
}
