package cat

import (
	"cmp"
	"errors"
	"io"
	"os"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
)

// gapWait is how long a datagram that others have overtaken is awaited.
const gapWait = 2 * time.Second

var errSilent = errors.New("the peer fell silent before the end of its stream: check that it runs with --framed, or raise --wait")

// receiveFramed writes the peer's stream in order, up to its end or its first gap.
func (s *session) receiveFramed(out io.WriteCloser) error {
	o := &order{held: map[uint64][]byte{}, emit: func(seq uint64, data []byte) error {
		if _, err := out.Write(data); err != nil {
			return err
		}
		s.printed.Add(1)
		_ = s.e.Commit(seq) // it fails only with the connection, which the next read reports
		return nil
	}}
	take := func(m dgram.Message) {
		s.note(&m)
		if err := o.add(m.Seq, m.Data); err != nil {
			s.fail(err)
			<-s.released // to return before that would confirm m
		}
	}
	var awaited uint64 // the seq of the gap that is being timed
	for {
		_, err := s.e.Recv(take)
		if err != nil {
			return s.endFramed(o, out, err)
		}
		switch {
		case len(o.held) > 0 && awaited != o.done+1:
			awaited = o.done + 1
			err = s.patience.endAt(time.Now().Add(gapWait))
		case len(o.held) == 0 && awaited != 0:
			awaited = 0
			err = s.patience.endAt(time.Time{})
		default:
			err = s.patience.renew()
		}
		if err != nil {
			return err
		}
	}
}

// endFramed turns the error that ended the reading into the stream's outcome.
func (s *session) endFramed(o *order, out io.Closer, err error) error {
	switch {
	case errors.Is(err, io.EOF):
		stats := s.e.Stats()
		if err := o.shortfall(stats.Received + stats.Lost); err != nil {
			return err
		}
		s.meet()
		return out.Close()
	case errors.Is(err, os.ErrDeadlineExceeded):
		return cmp.Or(o.shortfall(o.newest), errSilent)
	}
	return errors.Join(err, o.shortfall(o.newest))
}
