//go:build linux

// Package epoll lets goroutines wait, in Go's own poller, for one descriptor, for
// several, or for events that the poller does not offer.
package epoll

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// File is a descriptor in Go's poller. Wait has one caller at a time.
type File struct {
	file   *os.File
	raw    syscall.RawConn
	closed atomic.Bool
	look   func() bool
	call   func(uintptr) bool // calls look; bound once, so that Wait allocates nothing
}

// NewFile takes over fd, which it makes non-blocking.
func NewFile(fd int) *File {
	_ = unix.SetNonblock(fd, true) // which makes os.NewFile hand it to the poller
	f := &File{file: os.NewFile(uintptr(fd), "epoll")}
	f.raw, _ = f.file.SyscallConn()
	f.call = func(uintptr) bool { return f.look() }
	return f
}

// Wait calls look now, and after each event and each Wake, until that returns true
// or the file is closed.
func (f *File) Wait(look func() bool) error {
	f.look = look
	for {
		switch err := f.raw.Read(f.call); {
		case err == nil:
			return nil
		case f.closed.Load():
			return net.ErrClosed
		case errors.Is(err, os.ErrDeadlineExceeded):
			_ = f.file.SetReadDeadline(time.Time{})
		case look():
			return nil
		default:
			// The poller refuses to wait from an event that is only an error, such as ICMP
			// on a socket whose send buffer is full, until the next event.
			time.Sleep(time.Millisecond)
		}
	}
}

// Wake makes Wait look again.
func (f *File) Wake() { _ = f.file.SetReadDeadline(time.Unix(1, 0)) }

// Close ends Wait, waits for a call of look that is running, and closes the descriptor.
func (f *File) Close() {
	f.closed.Store(true)
	_ = f.file.Close()
}

func create() (int, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return fd, os.NewSyscallError("epoll_create1", err)
}

func control(set, op, fd int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(set, op, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)}))
}
