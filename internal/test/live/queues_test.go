package live

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

const queues = 4

// flows opens enough kernel sockets at B for their hashes to meet every queue.
func flows(t *testing.T, p *testenv.Pair) (cs []*net.UDPConn) {
	t.Helper()
	for range 96 {
		cs = append(cs, nettest.DialUDP(t, p.B.Host, at(p.A.IPv4)))
	}
	return cs
}

func TestEveryQueueIsRead(t *testing.T) {
	for _, limit := range []int{0, 1} {
		t.Run(fmt.Sprint("Queues=", limit), func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{Queues: queues})
			e := dgramtest.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP, Queues: limit}, at(p.A.IPv4))
			if got, want := e.Info().Queues, cmp.Or(limit, queues); got != want {
				t.Errorf("Info has %d queues, want %d", got, want)
			}
			echo(t, e)
			for _, c := range flows(t, p) {
				roundTrip(t, c, 32)
			}
			if s := e.Stats(); (s.KernelReceived > 0) != (limit > 0) || s.KernelReceived == s.Received {
				t.Errorf("stats are %+v", s)
			}
		})
	}
}

func TestConcurrentRecvCallsHoldDifferentQueues(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{Queues: queues})
	e := dgramtest.Listen(t, p.A.Host, fast, at(p.A.IPv4))
	var inside atomic.Int32
	release := make(chan struct{})
	defer close(release)
	for range queues {
		background(func() error {
			_, err := e.Recv(func(dgram.Message) {
				inside.Add(1)
				<-release
			})
			return err
		})
	}
	time.Sleep(moment) // so that each has to be woken
	for _, c := range flows(t, p) {
		write(t, c, random(32))
	}
	nettest.Until(t, "a callback on each queue at once", func() bool { return inside.Load() == queues })
}

func TestConcurrentRecvGetsEachDatagramOnce(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		const total = 20000
		p := nettest.Pair(t, testenv.Options{Queues: queues})
		e := dgramtest.Listen(t, p.A.Host, dgram.Config{Path: path}, at(p.A.IPv4))
		var times [total]atomic.Int32
		var got atomic.Int64
		var readers []<-chan error
		for range queues + 2 {
			readers = append(readers, background(func() (err error) {
				for err == nil {
					_, err = e.Recv(func(m dgram.Message) {
						times[binary.BigEndian.Uint32(m.Data)].Add(1)
						got.Add(1)
					})
				}
				return err
			}))
		}
		cs := flows(t, p)
		for n := range total {
			write(t, cs[n%len(cs)], binary.BigEndian.AppendUint32(nil, uint32(n)))
			if (n+1)%burst == 0 {
				nettest.Until(t, "the readers to catch up", func() bool { return got.Load() > int64(n) })
			}
		}
		wentBy(t, usual(dgram.Config{Path: path}), e)
		check(t, e.Close())
		for _, r := range readers {
			wantErr(t, await(t, r), net.ErrClosed)
		}
		for n := range times {
			if k := times[n].Load(); k != 1 {
				t.Fatalf("datagram %d was received %d times", n, k)
			}
		}
	})
}

func TestBusyQueueDoesNotStarveTheCompanion(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	e := dgramtest.Listen(t, p.A.Host, fast, at(p.A.IPv4))
	busy := nettest.DialUDP(t, p.B.Host, at(p.A.IPv4))
	receivesBy(t, byXDP, e, busy)
	for range 1000 {
		write(t, busy, []byte("busy"))
	}
	write(t, nettest.DialUDP(t, p.A.Host, at(p.A.IPv4)), []byte("local"))
	for range 100 {
		for _, m := range receive(t, e, 1) {
			if string(m.Data) == "local" {
				return
			}
			write(t, busy, m.Data) // the queue never runs dry
		}
	}
	t.Error("the companion got no turn in 100 calls of Recv")
}

// On veth, what is sent on a queue arrives on the peer's of the same number.
func TestSendsSpreadOverTXQueues(t *testing.T) {
	const each = 2
	p := nettest.Pair(t, testenv.Options{Queues: queues})
	to := at(p.B.IPv4)
	var es []*dgram.Endpoint
	for range each * queues {
		es = append(es, dgramtest.Dial(t, p.A.Host, fast, to))
	}
	for first := 1; first < queues; first++ {
		sink := dgramtest.Listen(t, p.B.Host, dgram.Config{Path: dgram.PathXDP, Queues: first, Endpoints: 1}, to)
		for _, e := range es {
			send(t, e, random(32), 0)
		}
		receive(t, sink, len(es))
		if s := sink.Stats(); int(s.Received-s.KernelReceived) != each*first {
			t.Errorf("%d of %d endpoints send on the first %d of %d queues", s.Received-s.KernelReceived, len(es), first, queues)
		}
		check(t, sink.Close())
	}
}
