package fastpath

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/napi"
	"github.com/xdpfab/xdpfab/xdp"
)

var errHeld = fmt.Errorf("the device still holds the frames of earlier datagrams (%w): check its link", unix.ETIMEDOUT)

// sender is a lease's TX socket, and a batch.Device.
//
// Frames that the device has taken complete even after their socket is closed,
// when the link is back. If it reads them in place, they are not used again
// before that: it would send their new contents, and the late completion would
// pass for that of the new datagram.
type sender struct {
	host    *host.Host
	queue   *queue
	first   int    // frame
	done    []int8 // its part of queue.done
	inPlace bool
	polls   bool // a kick runs the driver's poll loop

	socket *xdp.Socket
	freed  uint32 // the position after the last frame that Reclaim counted
	held   bool   // frames of an earlier socket are still with the device
}

func (s *sender) TX() *xdp.Ring[xdp.Desc] {
	if s.held {
		return nil
	}
	return s.socket.Ring
}

func (s *sender) Kick() error { return s.queue.umem.driver.Kick(s.socket) }

func (s *sender) Reclaim(first, limit uint32) uint32 {
	s.queue.doneMu.Lock()
	s.queue.reap()
	n, done, mask := uint32(0), s.done, uint32(len(s.done)-1)
	for ; n < limit && done[(first+n)&mask] > 0; n++ {
		done[(first+n)&mask] = 0
	}
	s.queue.doneMu.Unlock()
	s.freed = first + n
	return n
}

func (s *sender) Reset() error {
	if s.held {
		_ = s.Kick() // some drivers complete frames only when woken
		s.forget()
	} else {
		s.close()
		if err := s.host.Do(s.open); err != nil {
			return fmt.Errorf("reopen the TX socket: %w", err)
		}
	}
	if s.held {
		return errHeld
	}
	return nil
}

func (s *sender) open() (err error) {
	if s.socket, err = s.queue.umem.OpenTX(len(s.done)); err != nil {
		return err
	}
	if s.polls {
		_ = napi.Enable(s.socket.FD(), true) // or a kick raises an interrupt
	}
	s.forget()
	return nil
}

// forget drops the completions of earlier sockets, and notes if more are to come.
func (s *sender) forget() {
	s.queue.doneMu.Lock()
	defer s.queue.doneMu.Unlock()
	s.queue.reap()
	if s.held = slices.Min(s.done) < 0; !s.held {
		clear(s.done)
	}
}

func (s *sender) close() {
	if s.socket == nil {
		return
	}
	if s.inPlace {
		s.queue.doneMu.Lock()
		// An older kernel's index can lag behind the completions.
		for i, taken := s.freed, s.socket.Ring.Consumed(); int32(taken-i) > 0; i++ {
			s.done[i&uint32(len(s.done)-1)]--
		}
		s.queue.doneMu.Unlock()
	}
	_ = s.socket.Close()
	s.socket, s.freed, s.held = nil, 0, false
}
