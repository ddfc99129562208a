package setup

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// framedRound is how long each of two rivals runs in one operation.
const framedRound = 200 * time.Millisecond

func listenFramed(b *testing.B, p *testenv.Pair) *dgram.Listener {
	b.Helper()
	ln := nettest.In(b, p.B.Host, func() (*dgram.Listener, error) {
		return dgram.Config{Path: dgram.PathXDP, Interface: p.B.Name}.ListenFramed(b.Context(), "udp", nettest.IPv4.Addr(p.B, port).String())
	})
	b.Cleanup(func() { nettest.Check(b, ln.Close()) })
	return ln
}

// An operation accepts 500 peers. Each exchanges a burst of confirmed messages in both
// directions, and vanishes without a word, so that only the accepted endpoints are
// left in the process. The target is 16 KiB.
func BenchmarkIdleAcceptedEndpoint(b *testing.B) {
	const peers, burst, target = 500, 128, 16
	worst := 0.0
	for b.Loop() {
		r := nettest.Routed(b, testenv.Options{})
		ln := listenFramed(b, &testenv.Pair{A: r.A, B: r.B})
		callers, accepted := make([]*dgram.Endpoint, peers), make([]*dgram.Endpoint, peers)
		// Not a deadline for each caller: the runtime keeps a stopped timer, and so its
		// endpoint, for some time.
		watchdog := time.AfterFunc(3*nettest.Patience, func() { panic("a message was lost") })
		before := liveHeap()
		for i := range peers {
			callers[i] = nettest.In(b, r.A.Host, func() (*dgram.Endpoint, error) {
				return dgram.Config{Path: dgram.PathKernel, Framed: true}.Dial(b.Context(), "udp", ln.Addr().String())
			})
			var err error
			accepted[i], err = ln.AcceptEndpoint(b.Context())
			nettest.Check(b, err)
			confirmBurst(b, callers[i], accepted[i], burst)
			confirmBurst(b, accepted[i], callers[i], burst)
		}
		nettest.Check(b, r.SetLoss(1))
		abort(b, callers...)
		clear(callers)
		time.Sleep(2 * time.Second) // after which an endpoint counts as idle
		worst = max(worst, (liveHeap()-before)/peers/1024)
		abort(b, accepted...)
		watchdog.Stop()
	}
	b.ReportMetric(0, "ns/op")
	if b.ReportMetric(worst, "KiB/endpoint"); worst > target {
		b.Errorf("%.1f KiB for each endpoint, and the target is %d", worst, target)
	}
}

func confirmBurst(b *testing.B, from, to *dgram.Endpoint, n int) {
	_, _, err := from.SendBatch(slices.Repeat([][]byte{make([]byte, 1000)}, n), dgram.CommitComplete)
	for got := 0; got < n && err == nil; {
		_, err = to.Recv(func(m dgram.Message) {
			nettest.Check(b, to.Commit(m.Seq))
			got++
		})
	}
	nettest.Check(b, err)
	dgramtest.Completions(b, from, n)
}

// Both servers echo 64 bytes on the fast path: the plain one in one loop, the framed
// one in a goroutine for each client. The 200 clients are on the kernel path, in this
// process, and each keeps a window of requests in flight. The target is 0.7.
func BenchmarkFramedServer(b *testing.B) {
	const clients, target = 200, 0.7
	for _, window := range []int{1, 8} {
		b.Run(fmt.Sprint("window=", window), func(b *testing.B) {
			p := nettest.Pair(b, testenv.Options{})
			ln := listenFramed(b, p)
			plain := dgramtest.Listen(b, p.B.Host, dgram.Config{Path: dgram.PathXDP, Interface: p.B.Name}, nettest.IPv4.Addr(p.B, port+1))
			go echo(b, plain)
			var callers [2][]*dgram.Endpoint
			for range clients {
				for who, addr := range []net.Addr{plain.LocalAddr(), ln.Addr()} {
					c := dgram.Config{Path: dgram.PathKernel, Framed: who == 1, Spin: -1}
					callers[who] = append(callers[who], dgramtest.Dial(b, p.A.Host, c, nettest.AddrPort(addr)))
				}
				e, err := ln.AcceptEndpoint(b.Context())
				nettest.Check(b, err)
				b.Cleanup(func() { _ = e.Abort() })
				go echo(b, e)
			}
			var all requests
			ratio := rivals(b, "msgs/s", [2]string{"plain", "framed"}, [2]func() float64{
				func() float64 { return all.ask(b, callers[0], window) }, func() float64 { return all.ask(b, callers[1], window) },
			})
			if sent, lost := all.sent.Load(), all.sent.Load()-all.answered.Load(); lost*1000 >= sent {
				b.Errorf("%d of %d requests got no answer", lost, sent)
			}
			if ratio < target {
				b.Errorf("the framed server has %.2f times the plain one's rate, and the target is %v", ratio, target)
			}
		})
	}
}

func echo(b *testing.B, e *dgram.Endpoint) {
	reply := func(m dgram.Message) { _, _ = e.SendMsg(m, dgram.More) } // the client misses it
	for {
		if _, err := e.Recv(reply); err != nil {
			if b.Context().Err() == nil {
				b.Error(err)
			}
			return
		}
	}
}

// requests counts those of all rounds. A few can be lost: together the clients may
// overrun veth's ring of 256 frames.
type requests struct{ sent, answered atomic.Int64 }

// ask returns the answers that the clients get in a second.
func (r *requests) ask(b *testing.B, clients []*dgram.Endpoint, window int) float64 {
	var all sync.WaitGroup
	var stop atomic.Bool
	start, before, batch := time.Now(), r.answered.Load(), slices.Repeat([][]byte{make([]byte, 64)}, window)
	for _, e := range clients {
		all.Go(func() {
			err := e.SetReadDeadline(start.Add(2 * framedRound))
			for err == nil && !stop.Load() {
				_, _, err = e.SendBatch(batch, 0)
				got := 0
				for got < window && err == nil {
					_, err = e.Recv(func(m dgram.Message) {
						if got++; !bytes.Equal(m.Data, batch[0]) {
							b.Errorf("the answer is %x", m.Data)
						}
					})
				}
				r.sent.Add(int64(window))
				r.answered.Add(int64(got))
			}
			if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				b.Error(err)
			}
		})
	}
	time.Sleep(framedRound)
	rate := float64(r.answered.Load()-before) / time.Since(start).Seconds()
	stop.Store(true)
	all.Wait()
	return rate
}
