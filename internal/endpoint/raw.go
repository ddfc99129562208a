package endpoint

import (
	"github.com/xdpfab/xdpfab/internal/nap"

	"io"
	"time"

	"github.com/xdpfab/xdpfab/internal/layer"
)

// ReadRaw calls try, and again whenever the socket may have become readable, until it is
// done or fails. It takes turns with the receives that wait, and ends as they do.
func (r *receiver) ReadRaw(try func() (done bool, err error)) (err error) {
	r.out.Flush()
	s := &r.sleep
	s.asleep.Add(1)
	defer s.asleep.Add(-1)
	s.mu.Lock()
	defer s.mu.Unlock()
	for done := false; !done && err == nil; {
		in := r.sleeper.Load()
		ended := r.waiter(in).Wait(func() bool {
			err = r.trouble()
			if err == nil && r.atEnd.Load() {
				err = io.EOF
			}
			if err == nil {
				done, err = try()
			}
			return done || err != nil || in != r.sleeper.Load()
		})
		if ended != nil && in == r.sleeper.Load() {
			if err = r.trouble(); err == nil {
				err = ended
			}
		}
	}
	return err
}

// WriteRaw flushes, and calls try at intervals until it is done or fails. It ends as a
// Write does.
func (s *sender) WriteRaw(try func() (done bool, err error)) error {
	for {
		s.Flush()
		s.q.Lock()
		err := s.sendable(layer.AsSocket)
		s.q.Unlock()
		if err != nil {
			return err
		}
		if done, err := try(); done || err != nil {
			return err
		}
		time.Sleep(nap.Shortest)
	}
}
