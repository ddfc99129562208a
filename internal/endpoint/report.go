package endpoint

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/cq"
)

// report passes on an outcome. The queue's lock is held.
func (s *sender) report(o batch.Outcome) {
	if o.Err != nil {
		o.Err = s.explain(o)
		s.lastFailure = o.Err
		if s.onFailure != nil {
			s.onFailure(o.Err)
		}
	}
	s.complete(cq.Entry{Seq: o.Seq, Err: o.Err, Peer: o.Peer, Context: s.contexts.Of(o.Seq)}, o.Asked, o.Kernel)
}

// WatchFailures has fn called, with the send lock held, for each datagram that fails
// or is unconfirmed.
func (s *sender) WatchFailures(fn func(error)) {
	s.q.Lock()
	defer s.q.Unlock()
	s.onFailure = fn
}

func (s *sender) explain(o batch.Outcome) error {
	switch {
	case errors.Is(o.Err, syscall.ENODEV), errors.Is(o.Err, errLinkDown), errors.Is(o.Err, cq.ErrAborted):
	case o.Kernel, errors.Is(o.Err, syscall.EBUSY):
		return s.blameLink(o.Err, o.Interface)
	}
	return o.Err
}

// blameLink adds ENETDOWN to a failure that came before the news of its cause.
func (s *sender) blameLink(err error, link int) error {
	if link != 0 && s.router.Down(link) {
		return fmt.Errorf("%w (%w)", errLinkDown, err)
	}
	return err
}

func (s *sender) complete(e cq.Entry, asked, kernel bool) {
	switch {
	case s.opts.Report != nil:
		s.opts.Report(e, kernel)
	case asked:
		s.cq.Fulfil(e)
	default:
		s.cq.Push(e)
	}
}
