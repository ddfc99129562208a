package transport

import (
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// call repeats a system call on a non-blocking socket until it succeeds. It
// goes around Go's scheduler, which would hand the processor to another thread
// during a long batch, and allocates nothing.
type call struct {
	name string
	trap uintptr
	wait func(func(fd uintptr) bool) error // RawConn.Read or RawConn.Write
	spin time.Duration                     // before each sleep
	try  func(fd uintptr) bool

	arg   unsafe.Pointer
	count int
	n     int
	errno syscall.Errno
}

func newCall(name string, trap uintptr, wait func(func(uintptr) bool) error, spin time.Duration) *call {
	c := &call{name: name, trap: trap, wait: wait, spin: spin}
	c.try = c.attempt
	return c
}

func (c *call) attempt(fd uintptr) bool {
	var since time.Time
	for {
		n, _, errno := unix.RawSyscall6(c.trap, fd, uintptr(c.arg), uintptr(c.count), 0, 0, 0)
		c.n, c.errno = int(n), errno
		switch {
		case errno != unix.EAGAIN:
			return true
		case c.spin == 0:
			return false
		case since.IsZero():
			since = time.Now()
		case time.Since(since) > c.spin:
			return false
		}
	}
}

// do makes the call with a pointer and a count, and no flags.
func (c *call) do(arg unsafe.Pointer, count int) (int, error) {
	c.arg, c.count = arg, count
	if err := c.wait(c.try); err != nil {
		return 0, err
	}
	if c.errno != 0 {
		return 0, os.NewSyscallError(c.name, c.errno)
	}
	return c.n, nil
}
