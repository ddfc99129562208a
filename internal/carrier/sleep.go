//go:build linux

package carrier

import (
	"cmp"
	"encoding/binary"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/epoll"
)

// sleeper parks receivers in Go's poller. The sources are behind a gate that is
// closed while the receivers stay awake: otherwise every arriving packet would wake
// an idle thread, at the sender's cost.
type sleeper struct {
	asleep  atomic.Int32
	opened  atomic.Bool // the gate; written under mu
	gate    *epoll.Set  // has sources and bell
	bell    *os.File    // an eventfd
	sources watchList

	// One receiver at a time waits for the gate, and the others for mu. Whatever ends
	// the first one's wait, the next looks for itself before it waits.
	mu     sync.Mutex
	looker func(uintptr) bool // receiver.look, bound once
	limit  int
	found  *source
	err    error
}

func (s *sleeper) open(r *receiver, socket int) (err error) {
	s.looker = r.look
	if s.gate, err = epoll.New(); err != nil {
		return err
	}
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	s.bell = os.NewFile(uintptr(bell), "eventfd")
	if err := s.sources.open(socket); err != nil {
		return err
	}
	return cmp.Or(s.gate.Add(bell, unix.EPOLLIN), s.gate.Add(s.sources.epoll, 0))
}

var one = binary.NativeEndian.AppendUint64(nil, 1)

// wake makes a sleeping receiver look again. The bell is never read: each write
// is a new event all the same.
func (s *sleeper) wake() {
	if s.asleep.Load() > 0 {
		_, _ = s.bell.Write(one)
	}
}

func (r *receiver) sleep(limit int) (*source, error) {
	s := &r.sleeper
	s.asleep.Add(1)
	defer s.asleep.Add(-1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.isShut.Load() {
		return nil, net.ErrClosed
	}
	if err := s.sources.hold(); err != nil {
		return nil, err
	}
	defer s.sources.release()
	s.limit, s.found, s.err = limit, nil, nil
	if !s.opened.Load() {
		s.gate.Modify(s.sources.epoll, unix.EPOLLIN)
		s.opened.Store(true)
	}
	err := s.gate.Wait(s.looker)
	return s.found, cmp.Or(err, s.err)
}

// closeGate does nothing while somebody sleeps.
func (s *sleeper) closeGate() {
	if !s.opened.Load() || !s.mu.TryLock() {
		return
	}
	defer s.mu.Unlock()
	if s.opened.Swap(false) {
		s.gate.Modify(s.sources.epoll, 0)
	}
}

// relax saves the kernel the work of waking receivers that have not slept of late.
func (s *sleeper) relax() {
	s.closeGate()
	s.sources.relax()
}

// look runs before each wait, and reports whether the receive is over.
func (r *receiver) look(uintptr) bool {
	if r.err = r.trouble(); r.err != nil {
		return true
	}
	ended := r.ended.Load() // first, as all that was left unread is listed by then
	if r.found = r.pollEach(r.limit, r.turn.Load()/2, true); r.found == nil {
		r.found = r.pollSocket(r.limit, true)
	}
	if r.found == nil && ended != nil {
		r.err = *ended
	}
	return r.found != nil || r.err != nil
}

// close follows receiver.shut, which has sent every sleeper away.
func (s *sleeper) close() {
	if s.gate == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.opened.Store(false)
	s.gate.Close()
	_ = s.bell.Close()
	s.sources.close()
}
