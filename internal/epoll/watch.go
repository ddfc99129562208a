//go:build linux

package epoll

import (
	"sync"

	"golang.org/x/sys/unix"
)

// watches are the descriptors that one goroutine watches for the whole process. It
// runs only while there are any.
var watches struct {
	sync.Mutex
	set  int
	file *File
	fns  map[int32]func(events uint32)
}

// Watch has fn called with the events of each error on fd, until Unwatch. fn must not
// block, and may be called once more after that.
func Watch(fd int, fn func(events uint32)) (err error) {
	w := &watches
	w.Lock()
	defer w.Unlock()
	if w.file == nil {
		if w.set, err = create(); err != nil {
			return err
		}
		w.file, w.fns = NewFile(w.set), map[int32]func(uint32){}
		go dispatch(w.file, w.set)
	}
	if err = control(w.set, unix.EPOLL_CTL_ADD, fd, unix.EPOLLET); err == nil {
		w.fns[int32(fd)] = fn
	}
	endIfUnused()
	return err
}

// Rewatch adds events to the errors that a watched descriptor's function is called for,
// or with 0 takes them away. It is called for those that hold now, too.
func Rewatch(fd int, events uint32) {
	watches.Lock()
	defer watches.Unlock()
	_ = control(watches.set, unix.EPOLL_CTL_MOD, fd, events|unix.EPOLLET)
}

// Unwatch precedes the closing of a watched descriptor.
func Unwatch(fd int) {
	watches.Lock()
	defer watches.Unlock()
	_ = control(watches.set, unix.EPOLL_CTL_DEL, fd, 0)
	delete(watches.fns, int32(fd))
	endIfUnused()
}

func endIfUnused() {
	if w := &watches; len(w.fns) == 0 {
		go w.file.Close() // which waits for a function that is running
		w.file = nil
	}
}

func dispatch(file *File, set int) {
	events := make([]unix.EpollEvent, 64)
	_ = file.Wait(func() bool {
		for again := true; again; {
			n, err := unix.EpollWait(set, events, 0)
			again = n == len(events) || err == unix.EINTR
			for _, e := range events[:max(n, 0)] {
				watches.Lock()
				fn := watches.fns[e.Fd]
				watches.Unlock()
				if fn != nil {
					fn(e.Events)
				}
			}
		}
		return false
	})
}
