package main

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/ipv4"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

const (
	rate    = 50_000 // requests a second
	clients = 8
	burst   = 50
	// window bounds the unanswered requests. It is less than a ring or a socket holds,
	// so a machine that starves the server delays requests, and only a fault loses one.
	window = 4000
	// maxRequests is two minutes' worth.
	maxRequests = 120 * rate
)

// load is numbered requests from kernel sockets, and the count of their answers.
type load struct {
	began          time.Time
	sent, answered atomic.Int64
	stopping       atomic.Bool
	sockets        []*net.UDPConn
	sender         sync.WaitGroup
	readers        sync.WaitGroup

	mu      sync.Mutex
	answers []uint8 // by number
}

func startLoad(t *testing.T, h *testenv.Host, server netip.AddrPort) *load {
	l := &load{began: time.Now(), answers: make([]uint8, maxRequests)}
	for range clients {
		c := nettest.DialUDP(t, h, server)
		l.sockets = append(l.sockets, c)
		l.readers.Go(func() { l.read(t, ipv4.NewPacketConn(c)) })
	}
	l.sender.Go(func() { l.send(t) })
	t.Cleanup(l.end)
	return l
}

func batch() []ipv4.Message {
	ms := make([]ipv4.Message, burst)
	for i := range ms {
		ms[i].Buffers = [][]byte{make([]byte, 8)}
	}
	return ms
}

func (l *load) send(t *testing.T) {
	var conns []*ipv4.PacketConn
	for _, c := range l.sockets {
		conns = append(conns, ipv4.NewPacketConn(c))
	}
	ms := batch()
	for turn := 0; !l.stopping.Load(); turn++ {
		next := l.sent.Load()
		if next+burst > min(int64(time.Since(l.began).Seconds()*rate), l.answered.Load()+window, maxRequests) {
			time.Sleep(time.Millisecond)
			continue
		}
		for i, m := range ms {
			binary.BigEndian.PutUint64(m.Buffers[0], uint64(next)+uint64(i))
		}
		n, err := conns[turn%clients].WriteBatch(ms, 0)
		if err != nil {
			t.Error(err)
			return
		}
		l.sent.Add(int64(n))
	}
}

func (l *load) read(t *testing.T, c *ipv4.PacketConn) {
	for ms := batch(); ; {
		n, err := c.ReadBatch(ms, 0)
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				t.Error(err)
			}
			return
		}
		l.mu.Lock()
		for _, m := range ms[:n] {
			l.answers[binary.BigEndian.Uint64(m.Buffers[0])]++
		}
		l.mu.Unlock()
		l.answered.Add(int64(n))
	}
}

// advance waits until n requests that are yet to be sent have had their time.
func (l *load) advance(t *testing.T, n int64) {
	t.Helper()
	goal := l.sent.Load() + n
	nettest.Until(t, "more answers", func() bool { return l.answered.Load() >= goal })
}

func (l *load) end() {
	l.stopping.Store(true)
	l.sender.Wait()
	for _, c := range l.sockets {
		_ = c.Close()
	}
	l.readers.Wait()
}

// verify stops, and requires exactly one answer to each request.
func (l *load) verify(t *testing.T) {
	t.Helper()
	l.stopping.Store(true)
	l.sender.Wait()
	sent, took := l.sent.Load(), time.Since(l.began)
	for end := time.Now().Add(nettest.Patience); l.answered.Load() < sent && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
	time.Sleep(100 * time.Millisecond) // for a late double
	l.end()
	var lost []int
	doubled := 0
	for number, n := range l.answers[:sent] {
		if n == 0 {
			lost = append(lost, number)
		} else if n > 1 {
			doubled++
		}
	}
	t.Logf("%d requests, %.0f a second", sent, float64(sent)/took.Seconds())
	if len(lost) > 0 || doubled > 0 {
		t.Errorf("%d were doubled and %d lost, the first of them %v", doubled, len(lost), lost[:min(len(lost), 20)])
	}
}
