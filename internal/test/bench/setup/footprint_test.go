package setup

import (
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// footprint is what connections hold in the process.
type footprint struct {
	bytes                   float64 // of live heap, stacks, rings and UMEMs
	descriptors, goroutines float64
}

func liveHeap() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // for what pools and finalizers hold
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}

func processFootprint(b *testing.B) footprint {
	_, lockedMiB := memory(b)
	open, err := os.ReadDir("/proc/self/fd")
	nettest.Check(b, err)
	descriptors := float64(len(open))
	return footprint{liveHeap() + lockedMiB*(1<<20), descriptors, float64(runtime.NumGoroutine())}
}

// Each of 1,000 connections has sent a datagram and read the answer, and is then left
// alone. The targets for each are 8 KiB, or 32 KiB if framed, one descriptor and no
// goroutine, with no program attached.
func BenchmarkThousandQuiet(b *testing.B) {
	for _, c := range []struct {
		name   string
		framed bool
		kib    float64
	}{{"plain", false, 8}, {"framed", true, 32}} {
		b.Run(c.name, func(b *testing.B) {
			var worst footprint
			everAttached := false
			besideSocket(b, "bytes", func(k kind) func() float64 {
				if k.name == socket.name {
					return func() float64 {
						each, _ := quietFootprint(b, socket, false)
						return each.bytes
					}
				}
				return func() float64 {
					each, attached := quietFootprint(b, endpoint(dgram.Config{Framed: c.framed}), c.framed)
					worst.bytes = max(worst.bytes, each.bytes)
					worst.descriptors = max(worst.descriptors, each.descriptors)
					worst.goroutines = max(worst.goroutines, each.goroutines)
					everAttached = everAttached || attached
					return each.bytes
				}
			})
			b.ReportMetric(worst.descriptors, "descriptors/endpoint")
			b.ReportMetric(worst.goroutines, "goroutines/endpoint")
			if worst.bytes > c.kib*1024 || worst.descriptors > 1 || worst.goroutines > 0 || everAttached {
				b.Errorf("each has %.1f KiB, %.3f descriptors and %.3f goroutines, attached: %v; the targets are %v KiB, 1, 0 and false",
					worst.bytes/1024, worst.descriptors, worst.goroutines, everAttached, c.kib)
			}
		})
	}
}

// quietFootprint returns what each further connection holds. A first one is open before
// the count begins, so that what the whole process shares is left out.
func quietFootprint(b *testing.B, k kind, framed bool) (each footprint, attached bool) {
	const count = 1000
	r := nettest.Routed(b, testenv.Options{})
	peer := newQuietPeer(b, r.B, framed)
	conns := make([]net.Conn, 0, 1+count)
	open := func() {
		c := k.dialIn(b, r.A.Host, nettest.IPv4.Addr(r.B, port))
		conns = append(conns, c)
		watchdog := time.AfterFunc(nettest.Patience, func() { _ = c.Close() })
		defer watchdog.Stop()
		buf := make([]byte, quietSize)
		_, err := c.Write(buf)
		nettest.Check(b, err)
		peer.answer()
		_, err = c.Read(buf)
		nettest.Check(b, err)
	}
	const idle = 2 * time.Second // after which an endpoint counts as idle
	open()
	time.Sleep(idle / 10)
	before := processFootprint(b)
	for range count {
		open()
	}
	// The peer's ends are in this process too. They go, and no connection hears of it.
	nettest.Check(b, r.SetLoss(1))
	peer.forget()
	time.Sleep(idle)
	after := processFootprint(b)
	attached = nettest.Attached(b, r.A)
	for _, c := range conns {
		if e, ok := c.(*dgram.Endpoint); ok {
			nettest.Check(b, e.Abort()) // Close would wait for a framed peer
		} else {
			nettest.Check(b, c.Close())
		}
	}
	return footprint{
		bytes:       (after.bytes - before.bytes) / count,
		descriptors: (after.descriptors - before.descriptors) / count,
		goroutines:  (after.goroutines - before.goroutines) / count,
	}, attached
}

// quietPeer is the far end of the connections.
type quietPeer struct {
	answer func() // returns the newest connection's datagram
	forget func() // frees what it holds for them
}

func newQuietPeer(b *testing.B, l *testenv.Link, framed bool) quietPeer {
	addr := nettest.IPv4.Addr(l, port)
	reply := func(c net.PacketConn) {
		data, from := nettest.Read(b, c)
		_, err := c.WriteTo(data, net.UDPAddrFromAddrPort(from))
		nettest.Check(b, err)
	}
	if !framed {
		c := nettest.ListenUDP(b, l.Host, addr)
		return quietPeer{answer: func() { reply(c) }, forget: func() {}}
	}
	ln := nettest.In(b, l.Host, func() (*dgram.Listener, error) {
		return dgram.Config{Path: dgram.PathKernel}.ListenFramed(b.Context(), "udp", addr.String())
	})
	b.Cleanup(func() { nettest.Check(b, ln.Close()) })
	var accepted []*dgram.Endpoint
	return quietPeer{
		answer: func() {
			e, err := ln.AcceptEndpoint(b.Context())
			nettest.Check(b, err)
			accepted = append(accepted, e)
			reply(e)
			nettest.Check(b, e.SetReadDeadline(time.Time{})) // its timer would keep e alive
		},
		forget: func() {
			abort(b, accepted...)
			accepted = nil
		},
	}
}
