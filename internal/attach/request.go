//go:build linux

package attach

import (
	"cmp"
	"context"
	"net"
	"slices"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
)

// Attach gives the endpoint the fast path on one more interface.
func (s *supervisor) Attach(ctx context.Context, name string) error {
	switch {
	case s.opts.KernelOnly:
		return advice.Add(syscall.EINVAL, "Config.Path is PathKernel: open the endpoint with PathAuto to attach it")
	case name == "":
		return advice.Add(syscall.EINVAL, "the interface's name is empty: give one that `ip link` lists")
	case s.socket.Stopped.Load():
		return advice.Add(syscall.EINVAL, "CloseRead has left the port to a successor: open a new endpoint")
	case ctx.Err() != nil:
		return ctx.Err()
	}
	sh, err := s.lastingShift(ctx)
	if err != nil {
		return adviseOnDescriptors(err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	result := make(chan error, 1)
	sh.ask(ctx, func() { result <- s.attachTo(ctx, sh, name) })
	select {
	case err := <-result:
		return adviseOnDescriptors(err)
	case <-sh.life.Done():
		if err := sh.failure.Load(); err != nil {
			return adviseOnDescriptors(*err)
		}
		return net.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// lastingShift returns a shift that ends only with the endpoint, or if it cannot begin.
func (s *supervisor) lastingShift(ctx context.Context) (*shift, error) {
	s.mu.Lock()
	s.eager = true
	s.mu.Unlock()
	sh, isNew := s.beginShift()
	if !isNew {
		return sh, nil
	}
	if err := s.open(ctx, sh); err != nil {
		s.abandon(sh, err)
		return nil, err
	}
	sh.looks.begin(s, false)
	go s.run(sh, nil)
	return sh, nil
}

func (s *supervisor) attachTo(ctx context.Context, sh *shift, name string) error {
	link, err := sh.host.FindLink(ctx, name)
	if err != nil {
		return err
	}
	sl := s.slotOn(link)
	for _, a := range s.heldBy(sl) {
		a.lease.CheckAttached()
	}
	for _, other := range slices.Clone(s.slots) {
		s.giveUp(sh, other)
	}
	s.readAddresses(sh)
	var before string
	var carriers []*slot
	s.update(func() {
		sl = s.addSlot(link)
		before, sl.name = sl.name, name
		carriers = s.addCarriers(sh, sl)
		for _, c := range carriers {
			if c.held == nil {
				c.failure = nil
			} else {
				c.held.lease.Keep()
			}
		}
	})
	if carriers == nil {
		return net.ErrClosed
	}
	for _, c := range carriers {
		if c.held == nil {
			err = cmp.Or(s.attach(ctx, sh, c, nil), err)
		}
	}
	if s.heldBy(sl) != nil { // Info names a member that has failed
		return nil
	}
	s.update(func() { sl.name = before })
	return err
}
