package setup

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/testenv"
)

// stream is paced datagrams from a socket to a receiver that counts them.
type stream struct {
	b                *testing.B
	sender, receiver net.Conn
	sent, received   atomic.Int64
	stopped          atomic.Bool
	sending, reading sync.WaitGroup
}

// startStream sends perSecond datagrams a second from h, which may be none, until stop.
func startStream(b *testing.B, h *testenv.Host, to netip.AddrPort, receiver net.Conn, perSecond float64) *stream {
	s := &stream{b: b, sender: socket.dialIn(b, h, to), receiver: receiver}
	s.reading.Go(s.read)
	if perSecond > 0 {
		s.sending.Go(func() { s.send(perSecond) })
	}
	return s
}

func (s *stream) send(perSecond float64) {
	payload := make([]byte, 64)
	for start := time.Now(); !s.stopped.Load(); time.Sleep(time.Millisecond) {
		for due := int64(time.Since(start).Seconds() * perSecond); s.sent.Load() < due; s.sent.Add(1) {
			if _, err := s.sender.Write(payload); err != nil {
				s.b.Error(err)
				return
			}
		}
	}
}

func (s *stream) read() {
	buf := make([]byte, 1500)
	for {
		_, err := s.receiver.Read(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.b.Error(err)
			return
		}
		s.received.Add(1)
	}
}

// stop closes both ends, and returns the share of the datagrams that were lost.
func (s *stream) stop() (loss float64) {
	s.stopped.Store(true)
	s.sending.Wait()
	sent := s.sent.Load()
	for last := int64(-1); last < s.received.Load() && s.received.Load() < sent; {
		last = s.received.Load()
		time.Sleep(50 * time.Millisecond)
	}
	if err := errors.Join(s.sender.Close(), s.receiver.Close()); err != nil {
		s.b.Error(err)
	}
	s.reading.Wait()
	return float64(sent-s.received.Load()) / float64(max(sent, 1))
}
