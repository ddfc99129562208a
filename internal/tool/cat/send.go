package cat

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
)

// MaxSize is the largest payload that both IP versions take.
const MaxSize = 65507

const pollInterval = 10 * time.Millisecond

func (s *session) send(ctx context.Context, in io.Reader) error {
	size := min(cmp.Or(s.Size, s.e.Info().MaxPayload, MaxSize), MaxSize)
	scanner := bufio.NewScanner(in)
	scanner.Buffer(make([]byte, 2*MaxSize), 0)
	scanner.Split(splitter(size, s.Lines))
	send := s.sendPlain
	if s.Framed {
		send = s.sendFramed
	}
	for scanner.Scan() {
		if err := s.awaitPeer(ctx); err != nil {
			return err
		}
		if err := send(ctx, scanner.Bytes()); err != nil {
			return err
		}
	}
	if err := scanner.Err(); err != nil {
		return fmt.Errorf("read the input: %w", err)
	}
	if s.Framed {
		if err := s.awaitPeer(ctx); err != nil {
			return err
		}
		if err := s.awaitConfirmation(ctx); err != nil {
			return err
		}
		// The peer may leave as soon as it has the end mark, and the ICMP error for a repeat
		// can overtake its acknowledgement. From here on CloseWrite judges whether it has gone.
		s.inputEnded.Store(true)
	}
	if err := s.e.CloseWrite(); err != nil {
		return err
	}
	s.inputEnded.Store(true)
	return s.patience.endAfter(s.Wait)
}

// splitter cuts the input into datagrams of at most size bytes. Unless it is
// after lines, it never waits for more input than it has.
func splitter(size int, lines bool) bufio.SplitFunc {
	return func(data []byte, atEOF bool) (int, []byte, error) {
		data = data[:min(len(data), size)]
		if lines {
			if end := bytes.IndexByte(data, '\n'); end >= 0 {
				data = data[:end+1]
			} else if len(data) < size && !atEOF {
				data = nil
			}
		}
		if len(data) == 0 {
			return 0, nil, nil
		}
		return len(data), data, nil
	}
}

// awaitPeer holds a listener's input back until somebody has called. It polls,
// because a framed listener can adopt a peer that sends no message.
func (s *session) awaitPeer(ctx context.Context) error {
	for s.caller.Load() == nil && s.e.RemoteAddr() == nil {
		select {
		case <-s.met:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
	return nil
}

func (s *session) sendPlain(_ context.Context, p []byte) (err error) {
	if peer := s.caller.Load(); peer != nil {
		_, err = s.e.WriteToUDPAddrPort(p, *peer)
	} else {
		_, err = s.e.Write(p)
	}
	return err
}

// sendFramed keeps to the pace of the peer's output.
func (s *session) sendFramed(ctx context.Context, p []byte) error {
	for len(p) > 0 {
		size := max(s.e.Info().MaxPayload, 1) // the path can shrink
		if err := s.window.await(ctx, size); err != nil {
			return err
		}
		n := min(len(p), size)
		s.ledger.enter(n)
		if err := s.post(p[:n], dgram.DeliveryComplete); err != nil {
			return err
		}
		p = p[n:]
	}
	return nil
}

// awaitConfirmation returns once the peer is known to have the whole input. A delivery
// is unconfirmed also if the peer's output was slow, or the acknowledgement lost. Then
// an empty datagram asks, which the peer commits only after it has written all before it.
func (s *session) awaitConfirmation(ctx context.Context) error {
	for {
		whole, err := s.ledger.await(ctx, s.window.sent)
		if whole || err != nil {
			return err
		}
		if err := s.window.await(ctx, 1); err != nil {
			return err
		}
		if err := s.post(nil, dgram.CommitComplete); err != nil {
			return err
		}
	}
}

func (s *session) post(p []byte, level dgram.Flags) error {
	for {
		seq, err := s.e.Send(p, level)
		if err == nil {
			s.window.sent = seq
		}
		if !errors.Is(err, dgram.ErrCompletionsFull) {
			return err
		}
		time.Sleep(pollInterval) // until those of lost datagrams time out
	}
}
