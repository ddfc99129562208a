package agent

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"
)

// Session is an End in this process. It holds one run at a time.
type Session struct {
	// Seen, if set, returns the counter that a flow shares with its other end.
	Seen func(flow int) *atomic.Uint64

	run *run
}

// Do takes a step.
func (s *Session) Do(req Request) (Report, error) {
	switch {
	case req.Op == Close:
		return Report{}, s.Close()
	case req.Op == Listen || req.Op == Dial:
		err := cmp.Or(req.Job.Check(), s.Close())
		if err == nil {
			s.run, err = open(req.Job, req.Op == Dial, s.Seen)
		}
		return Report{}, err
	case s.run == nil:
	case req.Op == Start && s.run.started.IsZero():
		return Report{}, s.run.start()
	case s.run.started.IsZero():
	case req.Op == Sample:
		return s.run.sample(min(req.Wait, time.Second))
	case req.Op == Finish:
		return s.run.finish(req.Expect)
	}
	return Report{}, fmt.Errorf("step %q is out of turn", req.Op)
}

// Close ends the run, if there is one.
func (s *Session) Close() error {
	r := s.run
	if r == nil {
		return nil
	}
	s.run = nil
	return r.close()
}
