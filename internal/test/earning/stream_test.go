package earning

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// window keeps a stream within every buffer on its way, however long the reader is
// kept from running. So a datagram that is missing was lost by a move.
const window = 200

// stream is numbered datagrams from a socket to an endpoint.
type stream struct {
	t              *testing.T
	e              *dgram.Endpoint
	sender         *net.UDPConn
	sent, received atomic.Uint64
	stop           func()
}

// listen returns an endpoint in p.B, and a stream to it that has not started.
func listen(t *testing.T, p *testenv.Pair, c dgram.Config, local netip.Addr, to netip.AddrPort) *stream {
	s := &stream{t: t, e: dgramtest.Listen(t, p.B.Host, c, netip.AddrPortFrom(local, to.Port())), sender: nettest.DialUDP(t, p.A.Host, to)}
	var reading sync.WaitGroup
	reading.Go(s.read)
	t.Cleanup(func() {
		if s.stop != nil {
			s.stop()
		}
		_ = s.e.Abort() // the test may have
		reading.Wait()
	})
	return s
}

func (s *stream) read() {
	seen, buf := map[uint64]bool{}, make([]byte, 1500)
	for {
		_, err := s.e.Read(buf)
		number := binary.BigEndian.Uint64(buf)
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil || seen[number]:
			s.t.Errorf("datagram %d came twice, or the read failed: %v", number, err)
			return
		}
		seen[number] = true
		s.received.Add(1)
	}
}

// start sends up to perSecond datagrams a second.
func (s *stream) start(perSecond float64) {
	s.stop = repeat(func(elapsed time.Duration, done uint64) (n uint64) {
		for ; float64(done+n) < elapsed.Seconds()*perSecond && s.sent.Load() < s.received.Load()+window; n++ {
			if _, err := s.sender.Write(binary.BigEndian.AppendUint64(nil, s.sent.Add(1))); err != nil {
				s.t.Error(err)
				break
			}
		}
		time.Sleep(200 * time.Microsecond)
		return n
	})
}

// finish stops the stream, and fails unless all of it arrives.
func (s *stream) finish() {
	s.t.Helper()
	s.stop()
	nettest.Until(s.t, "every datagram", func() bool { return s.received.Load() == s.sent.Load() })
}

// awaitRings returns once the rings have carried many more datagrams.
func (s *stream) awaitRings() {
	s.t.Helper()
	before := byRings(s.e)
	nettest.Until(s.t, "the rings to receive", func() bool { return byRings(s.e) > before+5*window })
}

// awaitSocket returns once the socket has.
func (s *stream) awaitSocket() {
	s.t.Helper()
	before := s.e.Stats().KernelReceived
	nettest.Until(s.t, "the socket to receive", func() bool { return s.e.Stats().KernelReceived > before+5*window })
}

func byRings(e *dgram.Endpoint) uint64 {
	stats := e.Stats()
	return stats.Received - stats.KernelReceived
}

// repeat calls step in a goroutine until stop, with the sum of its earlier results.
func repeat(step func(elapsed time.Duration, done uint64) uint64) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for start, done := time.Now(), uint64(0); !stopped.Load() && time.Since(start) < 3*nettest.Patience; {
			done += step(time.Since(start), done)
		}
	})
	return func() {
		stopped.Store(true)
		running.Wait()
	}
}
