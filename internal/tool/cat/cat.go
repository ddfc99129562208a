// Package cat joins an endpoint to an input and an output stream.
package cat

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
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

type session struct {
	Options
	e          *dgram.Endpoint
	fail       context.CancelCauseFunc
	released   chan struct{} // e is closed
	inputEnded atomic.Bool
	printed    atomic.Uint64                  // datagrams
	caller     atomic.Pointer[netip.AddrPort] // the first
	meet       func()                         // closes met
	met        chan struct{}                  // there is a peer to send to
	patience   patience
	window     *window
	ledger     *ledger
}

// Run sends in and writes what arrives to out, until both directions have ended
// or ctx has, and then closes e. It closes out when the peer's stream ends. A read
// of in or a write of out that is blocked stays behind.
func Run(ctx context.Context, e *dgram.Endpoint, in io.Reader, out io.WriteCloser, o Options) error {
	s := &session{Options: o, e: e, released: make(chan struct{}), met: make(chan struct{}), window: newWindow(), ledger: newLedger()}
	s.meet = sync.OnceFunc(func() { close(s.met) })
	s.patience.e = e
	work, fail := context.WithCancelCause(context.WithoutCancel(ctx))
	defer fail(nil)
	s.fail = fail
	var watching sync.WaitGroup
	watching.Go(func() { s.watchCompletions(context.WithoutCancel(ctx)) })

	err := s.exchange(ctx, work, in, out)
	if err == nil {
		err = e.Close()
	} else {
		// Close would tell a framed peer that it has had the whole input.
		err = errors.Join(err, e.Abort())
	}
	close(s.released)
	watching.Wait()
	if o.Framed {
		return s.account(err)
	}
	return err
}

// exchange runs both directions. user ends with a signal, and work with the first failure.
func (s *session) exchange(user, work context.Context, in io.Reader, out io.WriteCloser) error {
	listening := s.e.RemoteAddr() == nil
	start := func(direction func() error) <-chan struct{} {
		done := make(chan struct{})
		go func() {
			if err := direction(); err != nil {
				s.fail(err)
				return
			}
			close(done)
		}()
		return done
	}
	sent := start(func() error { return s.send(work, in) })
	received := start(func() error {
		if s.Framed {
			return s.receiveFramed(out)
		}
		return s.receivePlain(user, out)
	})
	for sent != nil || received != nil {
		// A plain receiver sees to a signal itself, as it has datagrams to print first.
		var signalled <-chan struct{}
		if s.Framed || received == nil {
			signalled = user.Done()
		}
		select {
		case <-sent:
			sent = nil
		case <-received:
			received = nil
			if s.Interactive && s.Framed {
				return nil
			}
		case <-work.Done():
			return context.Cause(work)
		case <-signalled:
			if !s.Framed && (listening || s.inputEnded.Load()) {
				return nil // plain UDP has no other end
			}
			return user.Err()
		}
	}
	return nil
}

// account adds to the outcome of a framed run what is known to be missing.
func (s *session) account(err error) error {
	if errors.Is(err, context.Canceled) {
		stats := s.e.Stats()
		err = exit.Interruptedf("interrupted: printed %d of the %d datagrams that the peer is known to have sent",
			s.printed.Load(), stats.Received+stats.Lost)
	}
	return errors.Join(err, s.ledger.shortfall(err == nil))
}

// watchCompletions runs until the endpoint is closed. A datagram that is merely
// unconfirmed is no failure yet: the peer's output may be slow.
func (s *session) watchCompletions(ctx context.Context) {
	buf := make([]dgram.Completion, 64)
	for {
		n, err := s.e.WaitCompletions(ctx, buf)
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				s.fail(err)
			}
			return
		}
		for _, c := range buf[:n] {
			if c.Seq != 0 && c.Err != nil && !errors.Is(c.Err, dgram.ErrUnconfirmed) {
				s.fail(fmt.Errorf("datagram %d to %v: %w", c.Seq, c.Peer, c.Err))
			}
			// A read would say so too, but none is left once the peer's stream has ended.
			if c.Seq == 0 && s.Framed && !s.inputEnded.Load() && errors.Is(c.Err, syscall.ECONNREFUSED) {
				s.fail(fmt.Errorf("the peer %v has gone: %w", c.Peer, c.Err))
			}
			if c.Seq != 0 && s.Framed {
				s.window.advance(c.Seq, c.Err == nil)
				s.ledger.settle(c.Seq, c.Err == nil)
			}
		}
	}
}

// note keeps the sender of m if it is the first.
func (s *session) note(m *dgram.Message) {
	if s.caller.Load() == nil {
		s.caller.Store(new(m.Peer))
		s.meet()
	}
}
