package fastpath

import (
	"errors"
	"time"
)

// reopenPause separates tries to replace a TX socket, which can fail for want of
// descriptors or privileges.
const reopenPause = 100 * time.Millisecond

// reopenPatience is how long a new TX socket is worth waiting for. It takes about
// 15 ms, unless somebody holds the RTNL lock.
const reopenPatience = 500 * time.Millisecond

var errReopening = errors.New("the TX socket is being replaced")

// reopener is a sender whose Reset does not wait: closing a socket takes an RCU
// grace period, and binding the next takes the RTNL lock.
type reopener struct {
	*sender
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
		if r.result = nil; err != nil && !r.held {
			r.failure, r.failedAt = err, time.Now()
		}
		return err
	default:
		return errReopening
	}
}

// TXExpected reports that a TX socket is about to replace a lost one. It is for the
// user of TX.
func (l *Lease) TXExpected() bool {
	return l.sender.result != nil && time.Since(l.sender.started) < reopenPatience
}

func (r *reopener) replace(result chan<- error) {
	err := r.sender.Reset()
	if result <- err; err == nil {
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
