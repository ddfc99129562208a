package live

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
)

// A flow is numbered datagrams that keep going in the background, a few at a time.
type flow struct {
	sent, arrived atomic.Uint64
	stopping      atomic.Bool
	atOnce        int // datagrams between two pauses
	sender        <-chan error
	sinks         []net.PacketConn
	readers       []<-chan error

	mu   sync.Mutex
	seen map[uint64]bool
}

// window is well within every ring and buffer on the way.
const window = 64

// startFlow writes to source, and expects each datagram at one of the sinks.
func startFlow(t *testing.T, source net.Conn, sinks ...net.PacketConn) *flow {
	t.Helper()
	return startPacedFlow(t, 4, source, sinks)
}

// startBusyFlow is startFlow at a rate that earns the rings.
func startBusyFlow(t *testing.T, source net.Conn, sinks ...net.PacketConn) *flow {
	t.Helper()
	return startPacedFlow(t, window, source, sinks)
}

func startPacedFlow(t *testing.T, atOnce int, source net.Conn, sinks []net.PacketConn) *flow {
	t.Helper()
	f := &flow{atOnce: atOnce, sinks: sinks, seen: map[uint64]bool{}}
	t.Cleanup(func() { f.stopping.Store(true) })
	for _, sink := range sinks {
		check(t, sink.SetReadDeadline(time.Time{}))
		f.readers = append(f.readers, background(func() error { return f.read(sink) }))
	}
	f.sender = background(func() error { return f.write(source) })
	f.advance(t)
	return f
}

func (f *flow) write(source net.Conn) error {
	for ; !f.stopping.Load(); time.Sleep(200 * time.Microsecond) {
		for i := 0; i < f.atOnce && f.sent.Load() < f.arrived.Load()+window; i++ {
			if _, err := source.Write(binary.BigEndian.AppendUint64(nil, f.sent.Add(1))); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *flow) read(sink net.PacketConn) error {
	for buf := make([]byte, 64); ; f.arrived.Add(1) {
		size, _, err := sink.ReadFrom(buf)
		if err != nil {
			return err
		}
		n := binary.BigEndian.Uint64(buf)
		f.mu.Lock()
		again := f.seen[n]
		f.seen[n] = true
		f.mu.Unlock()
		if again || size != 8 || n == 0 || n > f.sent.Load() {
			return fmt.Errorf("the datagram %x is doubled or was never sent", buf[:size])
		}
	}
}

// advance waits until some more datagrams have arrived.
func (f *flow) advance(t *testing.T) {
	t.Helper()
	f.reach(t, f.sent.Load()+100)
}

func (f *flow) reach(t *testing.T, count uint64) {
	t.Helper()
	poll(t, func() error {
		for _, r := range f.readers {
			if len(r) > 0 {
				t.Fatal(<-r)
			}
		}
		if arrived := f.arrived.Load(); arrived < count {
			return fmt.Errorf("%d of %d datagrams have arrived", arrived, f.sent.Load())
		}
		return nil
	})
}

// stop fails unless every datagram has arrived exactly once.
func (f *flow) stop(t *testing.T) {
	t.Helper()
	f.stopping.Store(true)
	check(t, await(t, f.sender))
	f.reach(t, f.sent.Load())
	for i, sink := range f.sinks {
		check(t, sink.SetReadDeadline(time.Now().Add(moment))) // time for a late double
		if err := await(t, f.readers[i]); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal(err)
		}
	}
}

// runsBy waits until e's part of the flow, both ways, goes by want alone.
func (f *flow) runsBy(t *testing.T, want carrier, e *dgram.Endpoint) {
	t.Helper()
	poll(t, func() error {
		before := e.Stats()
		f.advance(t)
		after := e.Stats()
		all := after.Transmitted + after.Received - before.Transmitted - before.Received
		slow := after.KernelSent + after.KernelReceived - before.KernelSent - before.KernelReceived
		if want == byXDP && slow > 0 || want == byKernel && slow < all {
			return fmt.Errorf("the kernel carried %d of %d datagrams, want all by %s; %+v", slow, all, want, e.Info())
		}
		return nil
	})
}
