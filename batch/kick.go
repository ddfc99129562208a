package batch

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
)

const (
	// stallLimit is how long a device may take nothing before its queue fails.
	stallLimit = 5 * time.Second
	// singleKicks is how many datagrams are kicked one by one after an older kernel
	// has dropped one without saying which, so that further drops can be named.
	singleKicks = 64
)

var (
	errDropped = fmt.Errorf("the driver dropped the datagram (%w): the other end of the link is down, has a smaller MTU, or is overrun", syscall.EBUSY)
	errAmong   = fmt.Errorf("%w: the driver dropped part of its batch, and this older kernel does not say which", cq.ErrUnconfirmed)
	errStalled = fmt.Errorf("the device took nothing for %v (%w): check its link", stallLimit, syscall.ETIMEDOUT)
	errGone    = fmt.Errorf("%w: the interface was deleted or moved", syscall.ENODEV)
)

func (l *ringLane) push() {
	if !l.due() {
		return
	}
	var err error
	if l.ZeroCopy {
		err = l.kickZeroCopy()
	} else {
		err = l.kickCopy()
	}
	switch {
	case errors.Is(err, syscall.ENXIO):
		l.withdraw(errGone)
	case err != nil:
		l.withdraw(err)
	case l.due():
		l.watch()
	}
}

func (l *ringLane) kick() syscall.Errno {
	l.q.stats.Kicks++
	errno, _ := l.Kick().(syscall.Errno) //nolint:errorlint // Kick promises a bare errno
	return errno
}

// kickZeroCopy publishes all that was flushed: the driver takes it in its own time.
func (l *ringLane) kickZeroCopy() error {
	if l.published == l.flushed {
		l.reclaim()
		if !l.due() {
			return nil
		}
	}
	l.publish(l.flushed - l.published)
	errno := l.kick()
	l.reclaim()
	if errno == 0 || errno == syscall.EAGAIN || errno == syscall.EBUSY || errno == syscall.ENOBUFS {
		return nil
	}
	return errno
}

// kickCopy publishes one window at a time, right before its kick. So little has
// to be taken back when the link fails, and older kernels, which publish their
// consumer index only when the ring runs dry, leave little in doubt.
func (l *ringLane) kickCopy() error {
	for l.due() {
		if l.refusal.waiting && !l.prepareResend() {
			return nil
		}
		if l.published == l.settled {
			if l.BackPressure && !l.mayPublish() {
				return nil
			}
			if l.singly > 0 {
				l.singly--
				l.publish(1)
			} else {
				l.publish(window)
			}
		}
		before := l.settled
		errno := l.kick()
		if resend := l.account(l.tx.Consumed()-l.skew, errno == syscall.EBUSY); resend {
			return nil
		}
		switch errno {
		case syscall.EBUSY:
			// Every other EBUSY uses up a datagram, so this bounds the loop.
			if l.drops > window {
				return errAmong
			}
		case 0, syscall.EAGAIN, syscall.ENOBUFS, syscall.ENOMEM:
			if l.settled == before {
				l.touched = l.touched || !l.Exact
				l.reclaim() // a full completion ring stops the kernel too
				return nil
			}
		default:
			return errno
		}
	}
	return nil
}

// account derives outcomes from a kick. The completion ring cannot tell them:
// it has dropped frames too. It reports whether a dropped one is to be sent again.
func (l *ringLane) account(consumed uint32, dropped bool) (resend bool) {
	if int32(consumed-l.settled) <= 0 {
		switch {
		case dropped && l.Exact:
			// Nothing was sent before it, or the index would have moved.
			return l.refused(l.endOf(l.settled))
		case dropped:
			l.drops++
		}
		return false
	}
	// A drop ends the kick, so the dropped datagram is the last one consumed.
	end := consumed
	if dropped {
		for end--; end != l.settled && l.at(end-1).continued; {
			end--
		}
	}
	if l.drops > 0 {
		l.singly = singleKicks
	}
	switch {
	case l.drops == 0:
		l.passed(end)
	case l.drops < l.datagramsTo(end):
		l.refusal.waiting = false
		l.settleTo(end, errAmong)
	}
	l.drops, l.touched = 0, false
	return l.settled != consumed && l.refused(consumed)
}

// endOf returns the position after the datagram that starts at a position.
func (l *ringLane) endOf(position uint32) uint32 {
	for l.at(position).continued {
		position++
	}
	return position + 1
}

// datagramsTo counts the datagrams without an outcome that end before a position.
func (l *ringLane) datagramsTo(end uint32) (n int) {
	for i := l.settled; i != end; i++ {
		if !l.at(i).continued {
			n++
		}
	}
	return n
}

// watch fails the queue of a device that has stopped, so that nothing hangs.
func (l *ringLane) watch() {
	now := time.Now()
	switch at := l.freed + l.settled; {
	case at != l.stalledAt || l.stalledSince.IsZero():
		l.stalledAt, l.stalledSince = at, now
	case now.Sub(l.stalledSince) > stallLimit:
		l.fail(errStalled)
		l.q.stats.Stalls++
		l.q.lastErr = errStalled
		_ = l.reset() // the next send tries again
	}
}

// withdraw fails what is queued. Published descriptors would leave with the
// first kick after link-up, and only closing the socket takes them back.
func (l *ringLane) withdraw(cause error) {
	if l.fail(cause) {
		_ = l.reset() // the next send tries again
	}
}

// fail gives everything queued an outcome, and reports whether the kernel still
// has descriptors.
func (l *ringLane) fail(cause error) (published bool) {
	if l.ZeroCopy {
		l.reclaim()
	}
	published = l.published != l.settled
	if published && (l.ZeroCopy || l.touched || l.drops > 0) {
		l.settleTo(l.published, fmt.Errorf("%w: %w", cq.ErrUnconfirmed, cause))
	}
	l.settleTo(l.tail, cause)
	// The frames that were never published are free, and their positions unused.
	l.settled = l.published
	l.flushed, l.tail = l.published, l.published
	l.drops, l.touched = 0, false
	l.refusal = refusal{}
	return published
}

// reset starts again at position 0. Nothing may be unsettled.
func (l *ringLane) reset() error {
	l.positions, l.lap = positions{}, lap{}
	l.tx, l.stalledSince = nil, time.Time{}
	l.q.Reconsider()
	if err := l.Reset(); err != nil {
		return err
	}
	l.tx, l.limit = l.TX(), uint32(len(l.slots))
	return nil
}
