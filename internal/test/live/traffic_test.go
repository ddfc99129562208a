package live

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

func send(t *testing.T, e *dgram.Endpoint, p []byte, flags dgram.Flags) uint64 {
	t.Helper()
	seq, err := e.Send(p, flags)
	check(t, err)
	return seq
}

func sendTo(t *testing.T, e *dgram.Endpoint, p []byte, to netip.AddrPort) {
	t.Helper()
	_, err := e.SendTo(p, to, 0)
	check(t, err)
}

func write(t *testing.T, c net.Conn, p []byte) {
	t.Helper()
	_, err := c.Write(p)
	check(t, err)
}

// expect fails unless c's next datagram is want, and returns its source.
func expect(t *testing.T, c net.PacketConn, want []byte) netip.AddrPort {
	t.Helper()
	got, from := nettest.Read(t, c)
	if !bytes.Equal(got, want) {
		t.Fatalf("got %d bytes %.16x from %v, want %d bytes %.16x", len(got), got, from, len(want), want)
	}
	return from
}

// shows reports whether p reaches c within a moment. It discards other datagrams.
func shows(t *testing.T, c net.PacketConn, p []byte) bool {
	t.Helper()
	check(t, c.SetReadDeadline(time.Now().Add(moment)))
	for buf := make([]byte, 1<<16); ; {
		n, _, err := c.ReadFrom(buf)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return false
		}
		if err == nil && bytes.Equal(buf[:n], p) {
			return true
		}
	}
}

// silent fails if c gets a datagram within a moment.
func silent(t *testing.T, c net.PacketConn) {
	t.Helper()
	check(t, c.SetReadDeadline(time.Now().Add(moment)))
	buf := make([]byte, 1<<16)
	if n, from, err := c.ReadFrom(buf); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("want silence, got %d bytes %.16x from %v, error %v", n, buf[:n], from, err)
	}
}

// receive returns copies of e's next messages, at least n.
func receive(t *testing.T, e *dgram.Endpoint, n int) (ms []dgram.Message) {
	t.Helper()
	check(t, e.SetReadDeadline(time.Now().Add(nettest.Patience)))
	for len(ms) < n {
		if _, err := e.Recv(func(m dgram.Message) {
			m.Data = bytes.Clone(m.Data)
			ms = append(ms, m)
		}); err != nil {
			t.Fatalf("after %d of %d messages: %v; stats %+v", len(ms), n, err, e.Stats())
		}
	}
	return ms
}

// echo answers every message until the test ends, and fails it on any error.
func echo(t *testing.T, e *dgram.Endpoint) {
	t.Helper()
	done := background(func() error { return serve(e) })
	t.Cleanup(func() {
		_ = e.Abort() // the test may have closed it
		if err := await(t, done); !errors.Is(err, net.ErrClosed) {
			t.Errorf("echo server: %v", err)
		}
	})
}

func serve(e *dgram.Endpoint) error {
	var failed error
	for failed == nil {
		if _, err := e.Recv(func(m dgram.Message) {
			if _, err := e.SendMsg(m, dgram.More); err != nil {
				failed = err
			}
		}); err != nil {
			return err
		}
	}
	return failed
}

// roundTrip fails unless c's peer returns a datagram at the first try.
func roundTrip(t *testing.T, c interface {
	net.Conn
	net.PacketConn
}, size int,
) {
	t.Helper()
	p := random(size)
	write(t, c, p)
	expect(t, c, p)
}
