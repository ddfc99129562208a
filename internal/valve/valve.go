// Package valve is the reader's side of what makes one queue of an RX ring and its
// endpoint's kernel socket.
//
// The steering program uses up credit for each frame that it gives the ring, and the
// reader gives it back, so the kernel never finds the ring full. Once the credit is used
// up, or only the kernel can take a datagram, the program closes the valve: the kernel
// gets what follows too, until the reader opens it.
package valve

import (
	"sync/atomic"

	"github.com/xdpfab/xdpfab/xdp"
)

// Valve is the struct of that name in bpf/maps.h, in memory that the program shares.
type Valve struct {
	state   atomic.Uint64 // the program writes it; the reader only changes flags
	_       uint64
	dropped atomic.Uint64 // written by the program, like taken and knownLimit
	taken   atomic.Uint32

	knownLimit, size, forward, passOne, shed atomic.Uint32
	_                                        [4]uint32

	limit atomic.Uint32 // written by the reader
	_     [15]uint32
}

// State is a valve's flags, and its count of what the kernel was given.
type State uint64

// The flags of a State.
const (
	// Closed says that the kernel gets all.
	Closed State = 1 << iota
	// Strayed says that it got a datagram of a flow that is not the ring's. The ring may
	// have older ones, and a change of the program's maps closes the valve.
	Strayed
	// Obliged says that it got a datagram that no ring can take, such as a fragmented one.
	Obliged
	// Roamed says that it got one whose flow has unread datagrams on another queue.
	Roamed

	flags = Closed | Strayed | Obliged | Roamed
)

// Clear reports that the kernel has got nothing since the valve was opened.
func (s State) Clear() bool { return s&flags == 0 }

// Passed counts the datagrams that the kernel was given.
func (s State) Passed() int64 { return int64(s >> 8) }

// Reset precedes the steering to a new ring. With size 0 the ring gets every frame.
// Otherwise it has that many entries, and the valve is closed.
func (v *Valve) Reset(size uint32) {
	for _, field := range []*atomic.Uint32{&v.taken, &v.knownLimit, &v.forward, &v.passOne, &v.shed} {
		field.Store(0)
	}
	v.dropped.Store(0)
	v.state.Store(uint64(Closed))
	v.limit.Store(size)
	v.size.Store(size)
}

// State returns the present one.
func (v *Valve) State() State { return State(v.state.Load()) }

// Close leaves all to the kernel.
func (v *Valve) Close() { v.state.Or(uint64(Closed)) }

// Open clears the flags, and returns the state before that.
func (v *Valve) Open() State { return State(v.state.And(^uint64(flags))) }

// OpenFrom is Open if the state is still that.
func (v *Valve) OpenFrom(s State) bool { return v.state.CompareAndSwap(uint64(s), uint64(s&^flags)) }

// WasObliged clears Obliged, and reports whether it was set.
func (v *Valve) WasObliged() bool { return State(v.state.And(^uint64(Obliged)))&Obliged != 0 }

// Taken is the credit that the program has used. Its frames may not be in the ring yet.
func (v *Valve) Taken() uint32 { return v.taken.Load() }

// Unread is how much of what Taken returned has not been given back.
func (v *Valve) Unread(taken uint32) int32 { return int32(taken - (v.limit.Load() - v.size.Load())) }

// Credit gives the program more.
func (v *Valve) Credit(amount int32) { v.limit.Add(uint32(amount)) }

// Cost is what the program has charged for the whole frames from one index to another.
// It cannot know how a driver splits a long frame, and so charges for the worst.
func Cost(ring *xdp.Ring[xdp.Desc], from, to uint32) (cost int32) {
	const wholeFrame, leastPart = 1536, 1024
	var length uint32
	for from != to {
		descs := ring.Span(from, to)
		for i := range descs {
			length += descs[i].Len
			if descs[i].Options&xdp.Continued != 0 {
				continue
			}
			if length > wholeFrame {
				cost += int32(length / leastPart)
			}
			cost++
			length = 0
		}
		from += uint32(len(descs))
	}
	return cost
}

// Shed has the program drop what it would give the kernel only for want of an open ring.
func (v *Valve) Shed(on bool) {
	if on {
		v.shed.Store(1)
	} else {
		v.shed.Store(0)
	}
}

// Dropped counts what was shed.
func (v *Valve) Dropped() uint64 { return v.dropped.Load() }

// PassOne gives the kernel the next datagram that the ring could take, and so closes the valve.
func (v *Valve) PassOne() { v.passOne.Store(1) }

// Forward has the sockets at another base serve this queue.
func (v *Valve) Forward(base int) { v.forward.Store(uint32(base) + 1) }
