//go:build linux

package attach_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/attach"
	"github.com/xdpfab/xdpfab/internal/napi"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func pollers(e *dgram.Endpoint) (ids map[int]bool, streaming int) {
	return attach.Pollers(reflect.ValueOf(e))
}

func TestBusyPollKeepsTheOrderAndPollsStreamsOnly(t *testing.T) {
	for name, queues := range map[string]int{"listener": 1, "connected": 4} {
		t.Run(name, func(t *testing.T) {
			onOneCore(t)
			p := nettest.Pair(t, testenv.Options{Queues: queues})
			config, addr := dgram.Config{Path: dgram.PathXDP, BusyPoll: true}, nettest.IPv4.Addr(p.A, 9)
			c := nettest.DialUDP(t, p.B.Host, addr)
			var e *dgram.Endpoint
			if queues == 1 {
				e = dgramtest.Listen(t, p.A.Host, config, addr)
			} else {
				config.LocalAddr = addr
				e = dgramtest.Dial(t, p.A.Host, config, nettest.AddrPort(c.LocalAddr()))
			}
			attach.AwaitPasses(t, 100*time.Millisecond)
			nettest.Until(t, "a backlog to begin a stream", func() bool {
				write(t, c, 0, 2)
				var writer sync.WaitGroup
				writer.Go(func() { // for the receiver to learn its queue from
					time.Sleep(10 * time.Millisecond)
					write(t, c, 2, 6)
				})
				read(t, e, 0, 6)
				writer.Wait()
				write(t, c, 0, 4)
				read(t, e, 0, 4)
				ids, streaming := pollers(e)
				return len(ids) == 1 && streaming == 1
			})
			for range 1000 {
				if n, err := e.TryRecv(func(dgram.Message) {}); n != 0 || err != nil {
					t.Fatal(n, err)
				}
			}
			for n := range 10 {
				write(t, c, n, n+1)
				read(t, e, n, n+1)
				if _, streaming := pollers(e); streaming != 0 {
					t.Fatal("it polls for lone datagrams")
				}
			}
		})
	}
}

// stream sends a new flow to addr: a backlog, then a trickle until one of es has had
// some of it. One of them must get all, once.
func stream(t *testing.T, from *testenv.Host, addr netip.AddrPort, es ...*dgram.Endpoint) {
	c, enough, total := nettest.DialUDP(t, from, addr), make(chan struct{}), make(chan int)
	write(t, c, 0, 2)
	go func() {
		for n := 2; ; n++ {
			select {
			case <-enough:
				total <- n
				return
			case <-time.After(time.Millisecond):
				_, _ = c.Write(number(n)) // a failure shows as a loss
			}
		}
	}()
	by := map[uint32]*dgram.Endpoint{}
	receive := func(want int) {
		nettest.Until(t, "the flow's datagrams", func() bool {
			for _, e := range es {
				_, err := e.TryRecv(func(m dgram.Message) {
					n := binary.BigEndian.Uint32(m.Data)
					if m.Peer != nettest.AddrPort(c.LocalAddr()) || m.Local != addr.Addr() || by[n] != nil {
						t.Errorf("got %+v", m)
					}
					by[n] = e
				})
				nettest.Check(t, err)
			}
			return len(by) >= want
		})
	}
	receive(3)
	close(enough)
	receive(<-total)
	for n, e := range by {
		if e != by[0] {
			t.Errorf("datagram %d came to another endpoint than the first", n)
		}
	}
}

func TestBusyPollLearnsEveryQueue(t *testing.T) {
	const queues = 4
	attach.AwaitPasses(t, nettest.Patience)
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{Queues: queues})
		addr := f.Addr(p.A, 9)
		e := dgramtest.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP, BusyPoll: true}, addr)
		nettest.Until(t, "a socket for each queue", func() bool {
			stream(t, p.B.Host, addr, e)
			ids, _ := pollers(e)
			return len(ids) == queues
		})

		// The companion has its traffic back, and Close frees the port.
		_, err := nettest.DialUDP(t, p.B.Host, addr).Write(make([]byte, 4000))
		nettest.Check(t, err)
		if got, _ := nettest.Read(t, e); len(got) != 4000 {
			t.Errorf("got %d bytes of a fragmented datagram", len(got))
		}
		nettest.Check(t, e.Close())
		nettest.ListenUDP(t, p.A.Host, addr)
	})
}

func TestBusyPollLearnsAgainAfterAFlap(t *testing.T) {
	attach.AwaitPasses(t, nettest.Patience)
	for _, connected := range []bool{false, true} {
		t.Run(fmt.Sprint("connected=", connected), func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{})
			config, addr := dgram.Config{Path: dgram.PathXDP, BusyPoll: true}, nettest.IPv4.Addr(p.A, 9)
			c, e := nettest.DialUDP(t, p.B.Host, addr), dgramtest.Listen(t, p.A.Host, config, addr)
			if connected {
				nettest.Check(t, e.Close())
				config.LocalAddr = addr
				e = dgramtest.Dial(t, p.A.Host, config, nettest.AddrPort(c.LocalAddr()))
			}
			stop := make(chan struct{})
			defer close(stop)
			go func() {
				for {
					select {
					case <-stop:
						return
					case <-time.After(time.Millisecond):
						_, _ = c.Write(nil) // which fails while the link is down
					}
				}
			}()
			for range 3 {
				nettest.Until(t, "it polls the queue that a new socket hears from", func() bool {
					time.Sleep(5 * time.Millisecond) // for a backlog
					for n := 1; n > 0; {
						var err error
						n, err = e.TryRecv(func(dgram.Message) {})
						nettest.Check(t, err)
					}
					ids, _ := pollers(e)
					return ids[queueID(t, p)]
				})
				nettest.Check(t, errors.Join(p.A.Down(), p.A.Up()))
			}
		})
	}
}

// queueID returns the NAPI ID that a kernel socket on p.A learns, or 0.
func queueID(t *testing.T, p *testenv.Pair) (id int) {
	c := nettest.ListenUDP(t, p.A.Host, nettest.IPv4.Addr(p.A, 0))
	from := nettest.ListenUDP(t, p.B.Host, nettest.IPv4.Addr(p.B, 0))
	defer func() { nettest.Check(t, errors.Join(c.Close(), from.Close())) }()
	_, _ = from.WriteTo(nil, c.LocalAddr()) // the link may not be up yet
	raw, err := c.SyscallConn()
	nettest.Check(t, err)
	nettest.Check(t, raw.Control(func(fd uintptr) { id = napi.ID(int(fd)) }))
	return id
}

func TestBusyPollServesEachEndpointOfAPort(t *testing.T) {
	attach.AwaitPasses(t, nettest.Patience)
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{Queues: 2})
		addr, config := f.Addr(p.A, 9), dgram.Config{Path: dgram.PathXDP, BusyPoll: true, ReusePort: true}
		a, b := dgramtest.Listen(t, p.A.Host, config, addr), dgramtest.Listen(t, p.A.Host, config, addr)
		nettest.Until(t, "both to poll", func() bool {
			stream(t, p.B.Host, addr, a, b)
			first, _ := pollers(a)
			second, _ := pollers(b)
			return len(first) > 0 && len(second) > 0
		})
	})
}

// A polling receiver can be slower than its sender, who then finds veth's ring of 256 full.
func TestAStreamToAPollingReceiverLosesNothing(t *testing.T) {
	const total, window = 30_000, 1500
	p := nettest.Pair(t, testenv.Options{})
	addr := nettest.IPv4.Addr(p.A, 9)
	e := dgramtest.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP, BusyPoll: true}, addr)
	sender := dgramtest.Dial(t, p.B.Host, dgram.Config{Path: dgram.PathXDP}, addr)
	room := make(chan struct{}, window)
	go func() {
		for n := range total {
			select {
			case room <- struct{}{}:
				_, _ = sender.Send(number(n), dgram.More) // a failure shows as a loss
			case <-t.Context().Done():
				return
			}
		}
	}()
	nettest.Check(t, e.SetReadDeadline(time.Now().Add(nettest.Patience)))
	for next := uint32(0); next < total; {
		_, err := e.Recv(func(m dgram.Message) {
			if got := binary.BigEndian.Uint32(m.Data); got != next {
				t.Fatalf("got %d, want %d; the sender has %+v", got, next, sender.Stats())
			}
			next++
			<-room
		})
		nettest.Check(t, err)
	}
	t.Logf("veth refused %d times", nettest.TxDropped(t, p.B))
}
