package batch

import (
	"time"

	"github.com/xdpfab/xdpfab/internal/epoll"
)

// alarm acts on a queue once, later.
type alarm struct {
	action   func()
	punctual bool // a millisecond late is too late
	timer    *time.Timer
	waker    epoll.Waker
	armed    bool
}

func (a *alarm) arm(q *Queue, after time.Duration) {
	a.armed = true
	if a.timer != nil {
		a.timer.Reset(after)
	} else {
		a.timer = time.AfterFunc(after, func() {
			q.Lock()
			defer q.Unlock()
			if a.armed {
				a.armed = false
				a.action()
			}
		})
	}
	if a.punctual {
		a.waker.After(after)
	}
}

func (a *alarm) stop() {
	if a.armed {
		a.armed = false
		a.timer.Stop()
	}
}

// close is stop that also frees the waker's descriptor.
func (a *alarm) close() {
	a.stop()
	a.waker.Close()
}
