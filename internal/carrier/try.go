//go:build linux

package carrier

import (
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/epoll"
)

func (r *receiver) TryReceive(limit int) (Loan, error) {
	limit = min(limit, maxLoan)
	if err := r.trouble(); err != nil {
		return nil, err
	}
	ended, rings, turn := r.ended.Load(), *r.polled.Load(), r.turn.Add(1)
	if turn%relaxTurns == 0 {
		r.relax()
	}
	// Beside rings, the socket is read only when it may have something.
	socketDue := len(rings) == 0 || !r.alert.armed.Load() || r.socketBusy.Load()
	var s *source
	if turn&1 == 0 || !socketDue {
		s = r.pollEach(limit, turn/2, false)
	}
	if s == nil && socketDue {
		if s = r.pollSocket(limit, false); s == nil && len(rings) > 0 && ended == nil {
			if err := r.alert.arm(r.companion.fd); err != nil {
				return nil, adviseOnDescriptors(err)
			}
		}
		if s == nil && turn&1 != 0 {
			s = r.pollEach(limit, turn/2, false)
		}
	}
	if s == nil && r.socketBusy.Load() { // a ring has yielded to it
		s = r.pollSocket(limit, false)
	}
	if s != nil {
		return s, nil
	}
	if r.flush(); ended != nil {
		return nil, *ended
	}
	return nil, nil
}

// socketAlert learns from a goroutine, in Go's poller, that the socket has
// something. So a caller that polls needs no system call to find that it has not.
type socketAlert struct {
	armed atomic.Bool // the socket is empty

	mu     sync.Mutex
	set    *epoll.Set // nil before the first arm
	closed bool
}

func (a *socketAlert) arm(socket int) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return net.ErrClosed
	}
	if a.set == nil {
		set, err := epoll.New()
		if err != nil {
			return err
		}
		if err := set.Add(socket, unix.EPOLLONESHOT); err != nil {
			set.Close()
			return err
		}
		a.set = set
		go a.watch(set)
	}
	a.armed.Store(true)
	a.set.Modify(socket, unix.EPOLLIN|unix.EPOLLONESHOT)
	return nil
}

func (a *socketAlert) watch(set *epoll.Set) {
	var event [1]unix.EpollEvent
	_ = set.Wait(func(fd uintptr) bool {
		if n, err := unix.EpollWait(int(fd), event[:], 0); n > 0 || err != nil {
			a.armed.Store(false)
		}
		return false
	})
}

func (a *socketAlert) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed = true; a.set != nil {
		a.set.Close()
	}
}
