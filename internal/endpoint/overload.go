package endpoint

import (
	"sync/atomic"
	"time"
)

const (
	// fastReader is the time for a datagram below which the lane matters to a reader.
	fastReader = 10 * time.Microsecond
	// Shedding is looked at every shedLook. It ends after calmLooks without a drop, and at
	// the latest after mostLooks, so that the socket's depth comes back.
	shedLook             = 10 * time.Millisecond
	calmLooks, mostLooks = 5, 100
)

// overload keeps a lasting one from leaving the endpoint on the slower lane. If the socket
// keeps overflowing under a fast reader, datagrams are lost either way. The program then
// drops what finds no room in the ring, and the socket runs empty.
type overload struct {
	at       time.Duration // of the last look
	heard    uint64        // what the socket had lent by then
	drops    uint64
	lossy    bool // the socket lost datagrams before the last look
	shedding atomic.Bool
	watched  atomic.Bool // the goroutine of shed runs
}

// reset needs mu.
func (l *overload) reset(o *order) {
	l.lossy = false
	if l.shedding.Swap(false) {
		o.setShedding(false)
	}
}

// look runs at each try to reopen, and reports whether the socket has lost datagrams since the last.
func (l *overload) look(o *order) bool {
	at, heard, drops := now(), o.in.companion.Received(), o.in.out.socket.Dropped()
	lossy := drops != l.drops
	if lossy && l.lossy && at-l.at < time.Duration(heard-l.heard)*fastReader && !l.watched.Swap(true) {
		l.shedding.Store(true)
		o.setShedding(true)
		go l.shed(o)
	}
	l.at, l.heard = at, heard
	l.drops, l.lossy = drops, lossy
	return lossy
}

// shed ends the shedding.
func (l *overload) shed(o *order) {
	defer l.watched.Store(false)
	socket := o.in.out.socket
	time.Sleep(shedLook)
	drops, shed := socket.Dropped(), o.shedCount()
	futile := false // other traffic overflows the socket
	looks := 0
	for calm := 0; calm < calmLooks && looks < mostLooks && !futile && !o.in.isShut.Load(); looks++ {
		time.Sleep(shedLook)
		before := shed
		shed = o.shedCount()
		calm++
		if shed != before {
			calm = 0
		}
		futile = socket.Dropped() != drops
	}
	o.mu.Lock()
	l.reset(o)
	o.mu.Unlock()
	for ; futile && looks < mostLooks && !o.in.isShut.Load(); looks++ {
		time.Sleep(shedLook)
	}
}

// setShedding needs mu.
func (o *order) setShedding(on bool) {
	for _, v := range o.rings {
		v.Shed(on)
	}
}

func (o *order) shedCount() (n uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, v := range o.rings {
		n += v.Dropped()
	}
	return n
}
