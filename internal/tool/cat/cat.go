// Package cat joins an endpoint to an input and an output stream.
package cat

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
)

// Options describe the endpoint and how to use it.
type Options struct {
	Framed bool
	Lines  bool // each line is a datagram of its own
	Size   int  // the largest datagram; 0 means the endpoint's MaxPayload
	// Wait ends the run after that much silence, once the input has ended.
	// 0 means never.
	Wait time.Duration
	// Interactive ends a framed run's input when the peer's has ended.
	Interactive bool
}

// ErrSilent means that a framed peer fell silent without ending its stream.
var ErrSilent = errors.New("the peer fell silent before the end of its stream: check that it runs with --framed, or raise --wait")

type session struct {
	Options
	e          *dgram.Endpoint
	inputEnded atomic.Bool
	lastPeer   atomic.Pointer[netip.AddrPort]
	meet       func()        // closes met
	met        chan struct{} // there is a peer to send to
	window     *window
}

// Run sends in and writes what arrives to out, until both directions have ended
// or ctx has. It closes out when the peer's stream ends. The caller then closes
// e. A read of in or a write of out that is blocked stays behind.
func Run(parent context.Context, e *dgram.Endpoint, in io.Reader, out io.WriteCloser, o Options) error {
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)
	s := &session{Options: o, e: e, met: make(chan struct{}), window: newWindow()}
	s.meet = sync.OnceFunc(func() { close(s.met) })
	listening := e.RemoteAddr() == nil

	start := func(work func() error) <-chan struct{} {
		done := make(chan struct{})
		go func() {
			if err := work(); err != nil {
				fail(err)
				return
			}
			close(done)
		}()
		return done
	}
	start(func() error { return s.watchCompletions(ctx) })
	sent := start(func() error { return s.send(ctx, in) })
	received := start(func() error { return s.receive(out) })
	for sent != nil || received != nil {
		select {
		case <-sent:
			sent = nil
		case <-received:
			received = nil
			if o.Interactive {
				return nil
			}
		case <-ctx.Done():
			if parent.Err() == nil {
				return context.Cause(ctx)
			}
			if !o.Framed && (listening || sent == nil) {
				return nil // plain UDP has no other end
			}
			return parent.Err()
		}
	}
	return nil
}

func (s *session) receive(out io.WriteCloser) error {
	w := bufio.NewWriterSize(out, 64<<10)
	for {
		if err := s.restartWait(); err != nil {
			return err
		}
		var peer netip.AddrPort
		_, err := s.e.Recv(func(m dgram.Message) {
			peer = m.Peer
			_, _ = w.Write(m.Data) // Flush reports it
		})
		switch {
		case errors.Is(err, io.EOF):
			s.meet()
			return out.Close()
		case errors.Is(err, os.ErrDeadlineExceeded) && s.Framed:
			return ErrSilent
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil
		case err != nil:
			return err
		}
		s.lastPeer.Store(&peer)
		s.meet()
		if err := w.Flush(); err != nil {
			return err
		}
	}
}

func (s *session) restartWait() error {
	if s.Wait == 0 || !s.inputEnded.Load() {
		return nil
	}
	return s.e.SetReadDeadline(time.Now().Add(s.Wait))
}

// watchCompletions returns the first failure of a datagram. One that is merely
// unconfirmed is for the receiver to count.
func (s *session) watchCompletions(ctx context.Context) error {
	buf := make([]dgram.Completion, 64)
	for {
		n, err := s.e.WaitCompletions(ctx, buf)
		if err != nil {
			return err
		}
		for _, c := range buf[:n] {
			if c.Seq != 0 && c.Err != nil && !errors.Is(c.Err, dgram.ErrUnconfirmed) {
				return fmt.Errorf("datagram %d to %v: %w", c.Seq, c.Peer, c.Err)
			}
			// A read would say so too, but none is left once the peer's stream has ended.
			if c.Seq == 0 && s.Framed && !s.inputEnded.Load() && errors.Is(c.Err, syscall.ECONNREFUSED) {
				return fmt.Errorf("the peer %v has gone: %w", c.Peer, c.Err)
			}
			s.window.advance(c.Seq, c.Err == nil)
		}
	}
}
