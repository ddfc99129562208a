package live

import (
	"fmt"
	"net"
	"net/netip"
	"sync"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// workers are ReusePort listeners that answer each datagram with their own number.
func workers(t *testing.T, l *testenv.Link, addr netip.AddrPort, first, n int) (es []*dgram.Endpoint) {
	t.Helper()
	for i := first; i < first+n; i++ {
		e := dgramtest.Listen(t, l.Host, on(dgram.Config{ReusePort: true}, l), addr)
		var running sync.WaitGroup
		running.Go(func() {
			for err := error(nil); err == nil; {
				// The answer follows the read, as only the end of that reopens the ring behind a fragment.
				var from netip.AddrPort
				if _, from, err = e.ReadFromUDPAddrPort(make([]byte, 1)); err == nil {
					_, _ = e.SendTo([]byte{byte(i)}, from, 0) // a failure shows as silence
				}
			}
		})
		t.Cleanup(func() { _ = e.Abort(); running.Wait() })
		es = append(es, e)
	}
	return es
}

func servedBy(t *testing.T, c *net.UDPConn, size int) byte {
	t.Helper()
	write(t, c, random(size))
	answer, _ := nettest.Read(t, c)
	return answer[0]
}

func TestReusePortDealsTheQueues(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		for _, bind := range []netip.AddrPort{at(pick(f, "198.18.0.1", "2001:db8::1")), wildcard(f)} {
			p := nettest.Pair(t, testenv.Options{Queues: queues})
			es := workers(t, p.A, bind, 0, 3)
			var clients []*net.UDPConn
			for range 64 {
				clients = append(clients, nettest.DialUDP(t, p.B.Host, f.Addr(p.A, port)))
			}
			// The first member's leaving moves the others' places, in the kernel too.
			for round, want := range []string{"[2 1 1]", "[2 2]", "[4]"} {
				var dealt []int
				for _, e := range es[round:] {
					dealt = append(dealt, e.Info().Queues)
				}
				if fmt.Sprint(dealt) != want {
					t.Fatalf("the queues are dealt %v, want %s", dealt, want)
				}
				busy := map[byte]bool{}
				for _, c := range clients {
					worker := servedBy(t, c, 32)
					busy[worker] = true
					// Behind another flow's fragments the socket may get a request too.
					nettest.Until(t, "the rings to carry a request", func() bool {
						before := nettest.Counters(t, p.A.Host).InDatagrams
						if other := servedBy(t, c, 32); other != worker {
							t.Fatalf("workers %d and %d have one flow", worker, other)
						}
						return nettest.Counters(t, p.A.Host).InDatagrams == before
					})
					if other := servedBy(t, c, 3000); other != worker {
						t.Fatalf("worker %d has a flow, and worker %d got its fragmented datagram", worker, other)
					}
				}
				if len(busy) != len(dealt) {
					t.Errorf("of %d workers, %v had traffic", len(dealt), busy)
				}
				check(t, es[round].Close())
			}
		}
	})
}

func TestReusePortWithMoreEndpointsThanQueues(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	es := workers(t, p.A, at(p.A.IPv4), 0, 2)
	mentions(t, es[1].Info().Reason, "more endpoints", "ethtool -L")
	client := nettest.DialUDP(t, p.B.Host, at(p.A.IPv4))
	for want, e := range es {
		if got := servedBy(t, client, 32); int(got) != want || e.Stats().KernelReceived != 0 {
			t.Fatalf("worker %d answered, want %d on the rings", got, want)
		}
		check(t, e.Close())
	}
}

// That holds for one without rings too, whose traffic the listener's could take.
func TestConnectedEndpointComesBeforeTheListener(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		for _, wild := range []bool{false, true} {
			p := nettest.Pair(t, testenv.Options{})
			addr, bind := f.Addr(p.A, port), f.Addr(p.A, port)
			if wild {
				bind = wildcard(f)
			}
			listener := dgramtest.Listen(t, p.A.Host, on(dgram.Config{ReusePort: true}, p.A), bind)
			client, stranger := nettest.DialUDP(t, p.B.Host, addr), nettest.DialUDP(t, p.B.Host, addr)
			receivesBy(t, byXDP, listener, client)

			c.ReusePort, c.LocalAddr = true, addr
			own := dgramtest.Dial(t, p.A.Host, c, nettest.AddrPort(client.LocalAddr()))
			receivesBy(t, usual(c), own, client)
			silent(t, listener)
			receivesBy(t, byXDP, listener, stranger)
			silent(t, own)
			check(t, own.Close())
			receivesBy(t, byXDP, listener, client)
		}
	})
}

func TestReusePortEndpointTakesTheInterfaceOnceItIsFree(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	other := spawn(t, p.A.Host, job{Path: dgram.PathXDP, Addr: netip.AddrPortFrom(p.A.IPv4, port+1)}, nil)
	other.runsOn(t, dgram.PathXDP)
	e := dgramtest.Listen(t, p.A.Host, on(dgram.Config{ReusePort: true}, p.A), at(p.A.IPv4))
	fellBack(t, e, "another")
	other.stop(t)
	becomes(t, e, dgram.PathXDP)
	receivesBy(t, byXDP, e, nettest.DialUDP(t, p.B.Host, at(p.A.IPv4)))
}
