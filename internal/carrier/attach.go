//go:build linux

package carrier

import (
	"context"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
)

// Attach gives the endpoint the fast path on one more interface.
func (s *selector) Attach(ctx context.Context, name string) error {
	switch {
	case s.b.opts.KernelOnly:
		return advice.Add(syscall.EINVAL, "Config.Path is PathKernel: open the endpoint with PathAuto to attach it")
	case name == "":
		return advice.Add(syscall.EINVAL, "the interface's name is empty: give one that `ip link` lists")
	case s.in.socketShared.Load():
		return advice.Add(syscall.EINVAL, "CloseRead has left the port to a successor: open a new endpoint")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	result := make(chan error, 1)
	requests := s.requests
	for ctx.Err() == nil {
		select {
		case requests <- func() { result <- s.attachTo(ctx, name) }:
			requests = nil
		case err := <-result:
			return adviseOnDescriptors(err)
		case <-s.life.Done():
			return s.ending()
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (s *selector) attachTo(ctx context.Context, name string) error {
	link, err := s.b.host.FindLink(ctx, name)
	if err != nil {
		return err
	}
	if err := s.addressObstacle(link); err != nil {
		return err
	}
	if c := s.candidateOn(link); c != nil && c.held != nil {
		c.held.lease.CheckAttached()
	}
	if s.noteLosses(); s.ended != nil {
		return s.ended
	}
	if err := s.readAddresses(); err != nil {
		return err
	}
	c := s.candidateOn(link)
	if c == nil {
		c = &candidate{link: link}
	}
	if c.held == nil {
		if err := s.attach(ctx, c, nil); err != nil {
			return err
		}
	}
	s.update(func() { c.name = name })
	return nil
}
