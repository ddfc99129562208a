package crowd

import (
	"fmt"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// sink serves at l, and reads all that its peers send. stop aborts them.
func sink(t testing.TB, l *testenv.Link, path dgram.Path) (ln *dgram.Listener, stop func()) {
	t.Helper()
	ln = nettest.In(t, l.Host, func() (*dgram.Listener, error) {
		return dgram.Config{Path: path}.ListenFramed(t.Context(), "udp", nettest.IPv4.Addr(l, 5301).String())
	})
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			e, err := ln.AcceptEndpoint(t.Context())
			if err != nil {
				return
			}
			defer e.Abort() //nolint:errcheck // its peer may have reset it
			serving.Go(func() {
				for err == nil {
					_, err = e.Recv(func(dgram.Message) {})
				}
			})
		}
	})
	return ln, func() {
		nettest.Check(t, ln.Close())
		serving.Wait()
	}
}

// ghosts returns a function that sends B a Hello from each of n addresses, which are on
// its link and which nobody has.
func ghosts(t testing.TB, p *testenv.Pair, n int) func() {
	t.Helper()
	nettest.Shell(t, p.B.Host, "ip route add 198.19.0.0/16 dev veth0")
	c := nettest.ListenUDP(t, p.A.Host, netip.AddrPortFrom(netip.IPv4Unspecified(), 0))
	raw, err := c.SyscallConn()
	nettest.Check(t, err)
	nettest.Check(t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1) }))
	nettest.Check(t, err)
	hello := wire.AppendHandshake(nil, wire.Hello, 0, 7, 0)
	return func() {
		for i := range n {
			from := ipv4.ControlMessage{Src: net.IPv4(198, 19, byte((i+1)>>8), byte(i+1))}
			_, _, err := c.WriteMsgUDPAddrPort(hello, from.Marshal(), nettest.IPv4.Addr(p.B, 5301))
			nettest.Check(t, err)
			if i%100 == 0 {
				time.Sleep(time.Millisecond) // the link's queue is short
			}
		}
	}
}

// callAmidGhosts returns how long a real client's first message takes.
func callAmidGhosts(t testing.TB, path dgram.Path, n int) time.Duration {
	t.Helper()
	p := nettest.Pair(t, testenv.Options{})
	mac, err := p.B.MAC()
	nettest.Check(t, err)
	// A does not ask for B's address, from which B would learn A's. And B keeps looking
	// for longer than any client waits, so that no room comes free by itself.
	nettest.Shell(t, p.A.Host, fmt.Sprintf("ip neigh replace %v lladdr %v dev veth0 nud permanent", p.B.IPv4, mac))
	nettest.Shell(t, p.B.Host, "ip neigh flush dev veth0; echo 30 >/proc/sys/net/ipv4/neigh/veth0/mcast_solicit")
	_, stop := sink(t, p.B, path)
	defer stop()
	haunt := ghosts(t, p, n)
	haunt()
	haunt()
	e := dgramtest.Dial(t, p.A.Host, dgram.Config{Path: dgram.PathKernel, Framed: true, ConfirmTimeout: 10 * time.Second}, nettest.IPv4.Addr(p.B, 5301))
	start := time.Now()
	_, err = e.Send([]byte("first"), dgram.DeliveryComplete)
	nettest.Check(t, err)
	nettest.Check(t, dgramtest.Completions(t, e, 1)[0].Err)
	return time.Since(start)
}

func TestNewClientAmidHellosFromNobody(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) { callAmidGhosts(t, path, 4000) })
}

func BenchmarkNewClientAmidHellosFromNobody(b *testing.B) {
	for _, n := range []int{400, 4000} {
		b.Run(fmt.Sprint("addresses=", n), func(b *testing.B) {
			var slowest time.Duration
			for b.Loop() {
				slowest = max(slowest, callAmidGhosts(b, dgram.PathXDP, n))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(slowest.Seconds()*1000, "ms-at-most")
		})
	}
}
