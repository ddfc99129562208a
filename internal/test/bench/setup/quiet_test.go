package setup

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// quietRound is how long each of two rivals runs in one operation.
const quietRound = 50 * time.Millisecond

// What a proxy does for each client. The target is 1.5 times a socket's time.
func BenchmarkDialWriteClose(b *testing.B) {
	const target = 1.5
	payload := make([]byte, 64)
	ratio := besideSocket(b, "ns", func(k kind) func() float64 {
		p := nettest.Pair(b, testenv.Options{})
		sink := nettest.ListenUDP(b, p.B.Host, nettest.IPv4.Addr(p.B, port))
		peer := sink.LocalAddr().String()
		once := func() error {
			c, err := k.dial(b.Context(), "udp", peer)
			if err != nil {
				return err
			}
			_, err = c.Write(payload)
			return errors.Join(err, c.Close())
		}
		nettest.Check(b, p.A.Host.Do(once)) // resolves the neighbour
		drain(b, sink, 1)
		return func() float64 {
			count := 0
			spent := nettest.In(b, p.A.Host, func() (time.Duration, error) {
				start := time.Now()
				for ; time.Since(start) < quietRound; count++ {
					if err := once(); err != nil {
						return 0, err
					}
				}
				return time.Since(start), nil
			})
			drain(b, sink, count)
			return float64(spent) / float64(count)
		}
	})
	if ratio > target {
		b.Errorf("%.2f times a socket's time, and the target is %v", ratio, target)
	}
}

// drain fails unless n datagrams have come.
func drain(b *testing.B, sink *net.UDPConn, n int) {
	nettest.Check(b, sink.SetReadDeadline(time.Now().Add(nettest.Patience)))
	var first [1]byte
	for range n {
		_, err := sink.Read(first[:])
		nettest.Check(b, err)
	}
}

// quietGroup is connections to one socket. A sweep makes one call on each.
type quietGroup struct {
	b     *testing.B
	conns []net.Conn
	peer  *net.UDPConn
	buf   []byte
}

const (
	quietConns = 32
	// quietPause between sweeps keeps each connection under 1,000 datagrams a second.
	quietPause = time.Millisecond
	quietSize  = 64
)

func newQuietGroup(b *testing.B, k kind) *quietGroup {
	p := nettest.Pair(b, testenv.Options{})
	addr := nettest.IPv4.Addr(p.B, port)
	g := &quietGroup{b: b, peer: nettest.ListenUDP(b, p.B.Host, addr), buf: make([]byte, 1500)}
	b.Cleanup(g.close)
	for range quietConns {
		g.conns = append(g.conns, k.dialIn(b, p.A.Host, addr))
	}
	g.writes() // resolves the neighbour
	return g
}

func (g *quietGroup) close() {
	for _, c := range g.conns {
		_ = c.Close() // the watchdog may have
	}
}

// sweep times the calls alone.
func (g *quietGroup) sweep(call func(net.Conn) (int, error)) time.Duration {
	time.Sleep(quietPause)
	start := time.Now()
	for _, c := range g.conns {
		if n, err := call(c); err != nil || n != quietSize {
			g.b.Fatalf("%d bytes, error %v", n, err)
		}
	}
	return time.Since(start)
}

func (g *quietGroup) writes() time.Duration {
	spent := g.sweep(func(c net.Conn) (int, error) { return c.Write(g.buf[:quietSize]) })
	drain(g.b, g.peer, len(g.conns))
	return spent
}

// reads finds each datagram waiting, so the time has no sleep in it.
func (g *quietGroup) reads() time.Duration {
	for _, c := range g.conns {
		_, err := g.peer.WriteToUDPAddrPort(g.buf[:quietSize], nettest.AddrPort(c.LocalAddr()))
		nettest.Check(g.b, err)
	}
	return g.sweep(func(c net.Conn) (int, error) { return c.Read(g.buf) })
}

// round returns the nanoseconds of a call in the median sweep.
func (g *quietGroup) round(sweep func(*quietGroup) time.Duration) float64 {
	// A deadline would add to the cost of the calls.
	watchdog := time.AfterFunc(nettest.Patience, g.close)
	defer watchdog.Stop()
	var times []float64
	for start := time.Now(); time.Since(start) < quietRound; {
		times = append(times, float64(sweep(g))/quietConns)
	}
	return median(times)
}

// The target for both calls is 1.1 times a socket's time.
func BenchmarkQuietWrite(b *testing.B) { benchmarkQuiet(b, (*quietGroup).writes) }
func BenchmarkQuietRead(b *testing.B)  { benchmarkQuiet(b, (*quietGroup).reads) }

func benchmarkQuiet(b *testing.B, sweep func(*quietGroup) time.Duration) {
	const target = 1.1
	ratio := besideSocket(b, "ns", func(k kind) func() float64 {
		g := newQuietGroup(b, k)
		return func() float64 { return g.round(sweep) }
	})
	if ratio > target {
		b.Errorf("%.2f times a socket's time, and the target is %v", ratio, target)
	}
}
