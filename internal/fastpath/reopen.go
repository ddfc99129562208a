package fastpath

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/host"
)

// reopenPause separates tries to replace a TX socket, which can fail for want of
// descriptors or privileges.
const reopenPause = 100 * time.Millisecond

// reopenPatience is how long a new TX socket is worth waiting for. It takes about
// 15 ms, unless somebody holds the RTNL lock.
const reopenPatience = 500 * time.Millisecond

var errReopenLate = errors.New("the TX socket is slow to be replaced")

// reopener is a sender whose Reset does not wait: closing a socket takes an RCU
// grace period, and binding the next takes the RTNL lock.
type reopener struct {
	*sender
	link     *host.Link
	zeroCopy bool
	result   chan error // of the Reset under way, or nil
	started  time.Time
	failure  error
	failedAt time.Time
}

func (r *reopener) Reset() error {
	if r.result == nil {
		switch {
		case r.held:
			return r.sender.Reset() // which keeps the socket
		case time.Since(r.failedAt) < reopenPause:
			return r.failure
		}
		r.result, r.started = make(chan error, 1), time.Now()
		go r.replace(r.result)
	}
	select {
	case err := <-r.result:
		r.result = nil
		if err != nil && !r.held {
			r.failure, r.failedAt = err, time.Now()
		}
		return err
	default:
	}
	if time.Since(r.started) < reopenPatience {
		return batch.ErrReopening
	}
	return errReopenLate
}

// Kick also learns of a deleted interface whose event was lost. Zero-copy drivers have
// other uses for that errno.
func (r *reopener) Kick() error {
	err := r.sender.Kick()
	if err != nil && errors.Is(err, unix.ENXIO) && !r.zeroCopy {
		r.host.End(r.link)
	}
	return err
}

func (r *reopener) replace(result chan<- error) {
	err := r.sender.Reset()
	result <- err
	if err == nil {
		r.host.Invalidated.Notify() // for those who wait for Info
	}
}

// await follows the last Reset, and waits for its end.
func (r *reopener) await() {
	if r.result != nil {
		<-r.result
		r.result = nil
	}
}
