package batch

import "time"

// A kick says EBUSY both for a full queue and for a frame that can never pass, such
// as one over the peer's MTU. Only time tells them apart.
const (
	// fullPatience bounds the resending of a datagram while the device holds earlier
	// frames of this ring, which is the sign of a full queue.
	fullPatience = 250 * time.Millisecond
	// idlePatience bounds it without that sign: other senders may fill the queue too.
	idlePatience = 5 * time.Millisecond
)

// refusal is a lane's state of back-pressure.
type refusal struct {
	waiting    bool      // the oldest datagram without an outcome is to be sent again
	last       bool      // for the last time
	first      time.Time // when it was first refused
	held       time.Time // when the device last held earlier frames
	owed, owes uint32    // the positions between them lack the completion of their drop
	// hopeless is the length of a frame that used up its time, or 0. Frames that long
	// get a single try until one passes, so that they do not each delay the rest.
	hopeless uint32
}

// refused deals with the datagrams before end, which the kernel has consumed and
// the driver has dropped. It either fails them, or queues them again and says so.
func (l *ringLane) refused(end uint32) (resend bool) {
	r, length := &l.refusal, l.length(l.settled)
	switch {
	case !l.BackPressure, r.hopeless != 0 && length >= r.hopeless:
	case r.waiting && r.last:
		r.hopeless = length
	default:
		if !r.waiting {
			now := time.Now()
			*r = refusal{waiting: true, first: now, held: now, hopeless: r.hopeless}
		}
		r.owed, r.owes = l.settled, end
		l.requeue(end - l.settled)
		return true
	}
	r.waiting = false
	l.settleTo(end, errDropped)
	return false
}

// requeue moves every descriptor without an outcome n entries on, so that the kernel
// reads the last n again. Published entries cannot be taken back, but in copy mode
// the kernel reads each only during the kick that sends it.
func (l *ringLane) requeue(n uint32) {
	l.moving = l.moving[:0]
	for i, end := l.settled+l.skew, l.tail+l.skew; i != end; i = l.settled + l.skew + uint32(len(l.moving)) {
		l.moving = append(l.moving, l.tx.Span(i, end)...)
	}
	l.skew += n
	for rest := l.moving; len(rest) > 0; {
		rest = rest[copy(l.tx.Span(l.tail+l.skew-uint32(len(rest)), l.tail+l.skew), rest):]
	}
	l.tx.Publish(l.published + l.skew)
}

// prepareResend reports whether the refused frames can be sent again. It looks at
// the clock before the kick, so that a pause of this process fails no datagram.
func (l *ringLane) prepareResend() bool {
	r := &l.refusal
	if r.owed != r.owes {
		// Left uncounted, the drop's completion would pass for that of the next try.
		if r.owed += l.Reclaim(r.owed, r.owes-r.owed); r.owed != r.owes {
			return false
		}
	}
	now := time.Now()
	l.reclaim()
	if l.freed != l.settled {
		r.held = now
	}
	r.last = now.Sub(r.first) > fullPatience || now.Sub(r.held) > idlePatience
	return true
}

// passed says that the datagrams before end have left.
func (l *ringLane) passed(end uint32) {
	r := &l.refusal
	r.waiting = r.waiting && end == l.settled
	for i := l.settled; r.hopeless != 0 && i != end; i = l.endOf(i) {
		if l.length(i) >= r.hopeless {
			r.hopeless = 0
		}
	}
	l.settleTo(end, nil)
}

// length is that of the frame that starts at a position, with all its parts.
func (l *ringLane) length(position uint32) (n uint32) {
	for end := l.endOf(position); position != end; position++ {
		n += l.desc(position).Len
	}
	return n
}
