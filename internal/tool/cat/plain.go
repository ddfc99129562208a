package cat

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
)

const (
	// pieceSize is what a pipe takes whole or not at all, so the count of what was
	// printed is exact.
	pieceSize = 4096
	// After a signal, gatherFor and gatherBytes keep a flood from prolonging the run.
	gatherFor, gatherBytes = time.Second, 256 << 20
	// stuckAfter is how long the output may take nothing after a signal.
	stuckAfter = time.Second
)

// piece is whole datagrams for one write.
type piece struct {
	data      []byte
	datagrams uint64
}

// backlog is what has been received and not yet handed to the printer.
type backlog struct {
	pieces   []piece
	received uint64 // ever
}

func (b *backlog) add(data []byte) {
	if n := len(b.pieces); n == 0 || len(b.pieces[n-1].data)+len(data) > pieceSize {
		b.pieces = append(b.pieces, piece{})
	}
	last := &b.pieces[len(b.pieces)-1]
	last.data = append(last.data, data...)
	last.datagrams++
	b.received++
}

// receivePlain prints what arrives, until a silence or a signal ends that. Another
// goroutine writes, so that a blocked output does not hide the signal.
func (s *session) receivePlain(user context.Context, out io.Writer) error {
	defer context.AfterFunc(user, func() { _ = s.patience.endAt(time.Now()) })() // a closed endpoint has no reader
	var b backlog
	take := func(m dgram.Message) {
		s.note(&m)
		b.add(m.Data)
	}
	queue := make(chan []piece)
	printing := make(chan struct{})
	go s.print(out, queue, printing)
	err := s.feed(user, &b, take, queue)
	if user.Err() != nil {
		s.gather(take)
	}
	go func() {
		queue <- b.pieces
		close(queue)
	}()
	select {
	case <-printing:
		return err
	case <-user.Done():
	}
	for {
		before := s.printed.Load()
		select {
		case <-printing:
			return err
		case <-time.After(stuckAfter):
		}
		if s.printed.Load() == before {
			return exit.Shortfallf("interrupted with %d of %d datagrams printed: nothing reads the output", before, b.received)
		}
	}
}

// feed keeps to the pace of the printer.
func (s *session) feed(user context.Context, b *backlog, take func(dgram.Message), queue chan<- []piece) error {
	for {
		err := s.patience.renew()
		if err == nil {
			_, err = s.e.Recv(take)
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil
		}
		if err != nil {
			return err
		}
		select {
		case queue <- b.pieces:
			b.pieces = nil
		case <-user.Done():
			return nil
		}
	}
}

// gather takes what has arrived and is unread.
func (s *session) gather(take func(dgram.Message)) {
	until := time.Now().Add(gatherFor)
	for size := 0; size < gatherBytes && time.Now().Before(until); {
		_ = s.patience.endAt(until) // the signal's own deadline may come this late
		n, err := s.e.TryRecv(func(m dgram.Message) {
			size += len(m.Data)
			take(m)
		})
		if n == 0 && err == nil {
			return
		}
	}
}

// print closes done once it has written all of queue. It never does after a failure.
func (s *session) print(out io.Writer, queue <-chan []piece, done chan<- struct{}) {
	for pieces := range queue {
		for _, p := range pieces {
			if _, err := out.Write(p.data); err != nil {
				s.fail(err)
				return
			}
			s.printed.Add(p.datagrams)
		}
	}
	close(done)
}
