//go:build linux

package epoll

import (
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Sleeper waits for several descriptors, and costs the kernel nothing while traffic
// keeps its user awake. Otherwise every arriving packet would wake an idle thread, at
// the sender's cost. Even without a waiter, epoll's callback for each packet is a tenth
// of the kernel's time on veth.
//
// So the descriptors are in an inner set only while somebody has slept of late, and
// that is behind a gate in the outer set, which is closed during a spin.
type Sleeper struct {
	file         *File
	outer, inner int
	opened       atomic.Bool // the gate; written under mu

	mu     sync.Mutex
	fds    []int
	listed bool // fds are in inner
	asleep bool
	slept  bool // since the last Relax
	closed bool
}

// NewSleeper returns one that watches nothing yet.
func NewSleeper() (_ *Sleeper, err error) {
	s := new(Sleeper)
	if s.outer, err = create(); err != nil {
		return nil, err
	}
	s.file = NewFile(s.outer)
	if s.inner, err = create(); err == nil {
		err = control(s.outer, unix.EPOLL_CTL_ADD, s.inner, 0)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Add watches fd, at once if somebody may be sleeping.
func (s *Sleeper) Add(fd int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	if s.listed {
		if err := s.list(fd); err != nil {
			return err
		}
	}
	s.fds = append(s.fds, fd)
	return nil
}

func (s *Sleeper) list(fd int) error {
	if err := control(s.inner, unix.EPOLL_CTL_ADD, fd, unix.EPOLLIN); !errors.Is(err, unix.EEXIST) { // left from a try that failed
		return err
	}
	return nil
}

// Forget precedes the closing of fd.
func (s *Sleeper) Forget(fd int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.Index(s.fds, fd); i >= 0 {
		_ = control(s.inner, unix.EPOLL_CTL_DEL, fd, 0) // it may not be there
		s.fds = slices.Delete(s.fds, i, i+1)
	}
}

// Wait is File.Wait for all of the descriptors.
func (s *Sleeper) Wait(look func() bool) error {
	if err := s.fallAsleep(); err != nil {
		return err
	}
	err := s.file.Wait(look)
	s.mu.Lock()
	s.asleep = false
	s.mu.Unlock()
	return err
}

func (s *Sleeper) fallAsleep() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	for i := 0; !s.listed && i < len(s.fds); i++ {
		if err := s.list(s.fds[i]); err != nil {
			return err
		}
	}
	s.listed = true
	s.asleep, s.slept = true, true
	if !s.opened.Load() {
		_ = control(s.outer, unix.EPOLL_CTL_MOD, s.inner, unix.EPOLLIN)
		s.opened.Store(true)
	}
	return nil
}

// Wake makes Wait look again.
func (s *Sleeper) Wake() { s.file.Wake() }

// Spinning closes the gate, unless somebody sleeps.
func (s *Sleeper) Spinning() {
	if s.opened.Load() {
		s.mu.Lock()
		s.closeGate()
		s.mu.Unlock()
	}
}

func (s *Sleeper) closeGate() {
	if !s.asleep && s.opened.Swap(false) {
		_ = control(s.outer, unix.EPOLL_CTL_MOD, s.inner, 0)
	}
}

// Relax is Spinning that also empties the inner set, if nobody has slept since its last call.
func (s *Sleeper) Relax() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeGate()
	if s.listed && !s.slept && !s.asleep {
		for _, fd := range s.fds {
			_ = control(s.inner, unix.EPOLL_CTL_DEL, fd, 0)
		}
		s.listed = false
	}
	s.slept = false
}

// Close ends Wait. It is called once.
func (s *Sleeper) Close() {
	s.mu.Lock()
	s.closed, s.fds = true, nil
	s.opened.Store(false)
	s.mu.Unlock()
	s.file.Close()
	_ = unix.Close(s.inner)
}
