package setup

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// Writers wait for a link of 10 Mbit/s. The target is three times a socket's CPU time.
func BenchmarkWaitingSenders(b *testing.B) {
	const target = 3
	zero := endpoint(dgram.Config{})
	for _, c := range []struct {
		name    string
		writers int
		open    openWriters
	}{{"1", 1, zero.shared}, {"200", 200, zero.shared}, {"framed", 200, accepted}} {
		b.Run(c.name, func(b *testing.B) {
			round := func(open openWriters) func() float64 {
				return func() float64 { return float64(waitForLink(b, open, c.writers).Microseconds()) }
			}
			ratio := rivals(b, "CPU-µs", [2]string{socket.name, zero.name}, [2]func() float64{round(socket.shared), round(c.open)})
			if ratio > target {
				b.Errorf("%.2f times a socket's CPU time, and the target is %v", ratio, target)
			}
		})
	}
}

// openWriters returns what each of n writers on p.A writes to, and what ends their writes.
type openWriters func(b *testing.B, p *testenv.Pair, n int) (conns []net.Conn, end func())

// shared gives them one connection.
func (k kind) shared(b *testing.B, p *testenv.Pair, n int) ([]net.Conn, func()) {
	addr := nettest.IPv4.Addr(p.B, port)
	nettest.ListenUDP(b, p.B.Host, addr)
	c := k.dialIn(b, p.A.Host, addr)
	return slices.Repeat([]net.Conn{c}, n), func() { nettest.Check(b, c.Close()) }
}

// accepted gives each a client of a framed server. Those hear nothing more, as their
// receiving would count as this process's CPU time.
func accepted(b *testing.B, p *testenv.Pair, n int) (conns []net.Conn, end func()) {
	addr := nettest.IPv4.Addr(p.A, port)
	l := nettest.In(b, p.A.Host, func() (*dgram.Listener, error) { return dgram.Config{}.ListenFramed(b.Context(), "udp", addr.String()) })
	var all []*dgram.Endpoint
	for range n {
		client := dgramtest.Dial(b, p.B.Host, dgram.Config{Framed: true, Path: dgram.PathKernel}, addr)
		_, err := client.Write(nil)
		nettest.Check(b, err)
		e, err := l.AcceptEndpoint(b.Context())
		nettest.Check(b, err)
		conns, all = append(conns, e), append(all, client, e)
	}
	nettest.Shell(b, p.B.Host, "nft 'add table ip t; add chain ip t c { type filter hook input priority 0; policy drop; }'")
	return conns, func() {
		for _, e := range all {
			_ = e.Abort() // which names what was still queued
		}
		nettest.Check(b, l.Close())
	}
}

// waitForLink returns the CPU time of a second, once the send buffer is full.
func waitForLink(b *testing.B, open openWriters, writers int) time.Duration {
	const rate = 10e6 / 8
	p := nettest.Pair(b, testenv.Options{})
	attrs := netlink.QdiscAttrs{LinkIndex: p.A.Index, Parent: netlink.HANDLE_ROOT}
	nettest.Check(b, p.A.Host.Netlink().QdiscAdd(&netlink.Tbf{QdiscAttrs: attrs, Rate: rate, Buffer: netlink.Xmittime(rate, 3000), Limit: 1000 * 1242}))
	conns, end := open(b, p, writers)
	var all sync.WaitGroup
	var written atomic.Int64
	for _, c := range conns {
		all.Go(func() {
			payload := make([]byte, 1200)
			for err := error(nil); err == nil; written.Add(1) {
				_, err = c.Write(payload)
			}
		})
	}
	time.Sleep(200 * time.Millisecond)
	before, writtenBefore := cpuTime(b), written.Load()
	time.Sleep(time.Second)
	spent := cpuTime(b) - before
	if n := written.Load() - writtenBefore; n < 800 { // the link takes 1,000
		b.Errorf("only %d datagrams left in a second", n)
	}
	end()
	all.Wait()
	return spent
}
