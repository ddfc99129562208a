//go:build linux

package carrier

import (
	"errors"
	"net"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// relaxTurns is how many receives pass between calls of watchList.relax.
const relaxTurns = 256

// watchList is the epoll set of an endpoint's sources. It is empty while traffic
// keeps the receivers awake, because epoll's callback runs for every packet even
// if nobody waits: on veth that is a tenth of the kernel's time.
type watchList struct {
	mu       sync.Mutex
	epoll    int
	fds      []int // nil unless open
	listed   bool  // fds are in epoll
	sleepers int
	slept    bool // since the last relax
}

func (w *watchList) open(socket int) (err error) {
	if w.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err == nil {
		w.fds = []int{socket}
	}
	return os.NewSyscallError("epoll_create1", err)
}

// add puts a new source in the set at once if somebody may be sleeping on it.
func (w *watchList) add(fd int) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.fds == nil {
		return net.ErrClosed
	}
	if w.listed {
		if err := w.list(fd); err != nil {
			return err
		}
	}
	w.fds = append(w.fds, fd)
	return nil
}

func (w *watchList) list(fd int) error {
	err := unix.EpollCtl(w.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN})
	if errors.Is(err, unix.EEXIST) { // left from a try that failed
		return nil
	}
	return os.NewSyscallError("epoll_ctl", err)
}

// hold keeps the sources in the set until release.
func (w *watchList) hold() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := 0; !w.listed && i < len(w.fds); i++ {
		if err := w.list(w.fds[i]); err != nil {
			return err
		}
	}
	w.listed, w.slept = true, true
	w.sleepers++
	return nil
}

func (w *watchList) release() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sleepers--
}

// relax empties the set if nobody has slept since its last call.
func (w *watchList) relax() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.listed && !w.slept && w.sleepers == 0 {
		w.remove(w.fds)
		w.listed = false
	}
	w.slept = false
}

func (w *watchList) remove(fds []int) {
	for _, fd := range fds {
		_ = unix.EpollCtl(w.epoll, unix.EPOLL_CTL_DEL, fd, nil) // it may not be there
	}
}

// forget precedes the closing of a source's descriptor.
func (w *watchList) forget(fd int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := slices.Index(w.fds, fd); i >= 0 {
		w.remove(w.fds[i : i+1])
		w.fds = slices.Delete(w.fds, i, i+1)
	}
}

func (w *watchList) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.fds != nil {
		_ = unix.Close(w.epoll)
	}
	w.fds = nil
}
