package udp

import (
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/epoll"
)

// watching is how a socket hears of events without a goroutine of its own.
// Socket.state guards it.
type watching struct {
	watched bool     // by the process's goroutine
	alerts  []func() // for its next datagram
}

// Wait parks the caller in Go's poller, as package net would. It fails on a busy socket.
func (s *Socket) Wait(look func() bool) error {
	file := s.polled.Load()
	if file == nil {
		err := s.change(func(fd int) error {
			if s.busy.Load() {
				return net.ErrClosed
			}
			file = epoll.NewFile(fd)
			s.polled.Store(file)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return file.Wait(look)
}

// Wake makes Wait look again.
func (s *Socket) Wake() {
	if file := s.polled.Load(); file != nil {
		file.Wake()
	}
}

// SetBusy takes the socket out of Go's poller, where each packet would wake a thread,
// and ends Wait. Its descriptor may change with that, and then stays the same until
// SetQuiet. With merge, the kernel may merge datagrams from now on, unless the socket is shared.
func (s *Socket) SetBusy(merge bool) (fd int, err error) {
	s.mu.Lock()
	file, err := s.leavePoller()
	if err == nil {
		s.busy.Store(true)
		if merge {
			s.merge(s.fd)
		}
	}
	fd = s.fd
	s.mu.Unlock()
	if file != nil {
		file.Close()
	}
	return fd, err
}

// leavePoller gives the socket another descriptor, as only closing takes one out of
// the poller. It needs s.mu locked, which keeps out every user of s.state too.
func (s *Socket) leavePoller() (old *epoll.File, err error) {
	if s.fd < 0 {
		return nil, net.ErrClosed
	}
	watched := s.watching.watched
	if s.polled.Load() != nil {
		fd, err := unix.FcntlInt(uintptr(s.fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return nil, os.NewSyscallError("fcntl", err)
		}
		if watched {
			if err := epoll.Watch(fd, s.event); err != nil {
				_ = unix.Close(fd)
				return nil, err
			}
			epoll.Unwatch(s.fd)
		}
		s.fd, old = fd, s.polled.Swap(nil)
	}
	if watched && len(s.watching.alerts) > 0 {
		go s.event(unix.EPOLLIN) // what they wait for may come another way from now on
	}
	return old, nil
}

// SetQuiet undoes SetBusy. The merging goes on if datagrams are waiting, as they may be
// merged. Nobody may read meanwhile.
func (s *Socket) SetQuiet() {
	_ = s.change(func(fd int) error {
		if s.merging.Load() && !s.Raw() && !s.shared.Load() {
			s.merging.Store(!stopIfEmpty(fd, false))
		}
		return nil
	})
	s.busy.Store(false)
	s.batched.Store(false)
}

// merge turns UDP_GRO on, unless others may read the socket. It needs s.state.
func (s *Socket) merge(fd int) {
	if !s.shared.Load() && !s.program.unmerging && unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_GRO, 1) == nil {
		s.merging.Store(true)
	}
}

// watch has the process's goroutine read the error queue. It needs s.state.
func (s *Socket) watch(fd int) bool {
	if !s.watching.watched {
		s.watching.watched = epoll.Watch(fd, s.event) == nil
	}
	return s.watching.watched
}

// Alert has fn called once the socket may have a datagram, and reports whether it can.
func (s *Socket) Alert(fn func()) (armed bool) {
	_ = s.change(func(fd int) error {
		armed = s.watch(fd)
		if armed {
			s.watching.alerts = append(s.watching.alerts, fn)
			epoll.Rewatch(fd, unix.EPOLLIN)
		}
		return nil
	})
	return armed
}

func (s *Socket) event(events uint32) {
	more := events&unix.EPOLLERR != 0 && s.readErrors()
	var room [2]func() // so that nothing is allocated
	alerts := room[:0]
	_ = s.change(func(fd int) error {
		w := &s.watching
		if events&unix.EPOLLIN != 0 {
			alerts = append(alerts, w.alerts...)
			w.alerts = w.alerts[:0]
		}
		if len(w.alerts) > 0 && more {
			epoll.Rewatch(fd, unix.EPOLLIN)
		} else if len(alerts) > 0 || more {
			epoll.Rewatch(fd, 0)
		}
		return nil
	})
	for _, fn := range alerts {
		fn()
	}
}
