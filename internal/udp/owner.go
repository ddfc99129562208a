package udp

import (
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"
)

// reclaimInterval bounds how long an endpoint is without its error queue after a
// successor has given up.
const reclaimInterval = time.Second

// firstToken is more than any program sets SO_RCVLOWAT to.
const firstToken = 1 << 30

// ownership decides who turns a shared socket's error queue off. A plain reader would
// get every peer's ICMP errors, and never empty the queue; an endpoint needs it. So
// the last endpoint to claim the socket owns the queue, and turns it off as it leaves.
// Its token is in SO_RCVLOWAT, which all sharers see and UDP does not use.
//
// Socket.state guards it.
type ownership struct {
	token   int         // 0 until the socket is shared
	reclaim *time.Timer // runs from then until the endpoint leaves
	leaving bool        // it leaves as soon as the socket is shared
}

// Shared reports whether the socket was adopted or offered.
func (s *Socket) Shared() (shared bool) {
	_ = s.change(func(int) error {
		shared = s.owner.token != 0
		return nil
	})
	return shared
}

// Offer precedes the passing on of a duplicate. Only its first call claims the socket,
// so it takes nothing from a successor.
func (s *Socket) Offer() {
	_ = s.change(func(int) error {
		if s.owner.token != 0 {
			return nil
		}
		s.owner.token = firstToken | rand.IntN(firstToken)
		if !s.raw.Load() {
			s.claim()
		}
		s.owner.reclaim = time.AfterFunc(reclaimInterval, s.reclaim)
		if s.owner.leaving {
			s.leave()
		}
		return nil
	})
}

func (s *Socket) claim() {
	_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, s.owner.token)
	if s.v4 {
		_ = unix.SetsockoptInt(s.fd, unix.SOL_IP, unix.IP_RECVERR, 1)
	}
	if s.v6 {
		_ = unix.SetsockoptInt(s.fd, unix.SOL_IPV6, unix.IPV6_RECVERR, 1)
	}
}

// reclaim follows an owner that has left before this endpoint.
func (s *Socket) reclaim() {
	_ = s.change(func(int) error {
		if s.left.Load() {
			return nil
		}
		if s.option(unix.SOL_IP, unix.IP_RECVERR) == 0 && s.option(unix.SOL_IPV6, unix.IPV6_RECVERR) == 0 {
			s.claim()
		}
		s.owner.reclaim.Reset(reclaimInterval)
		return nil
	})
}

// LeaveToSuccessor gives up the error queue of a socket that is shared, now or later.
// It turns the queue off, unless another endpoint has claimed it.
func (s *Socket) LeaveToSuccessor() {
	_ = s.change(func(int) error {
		s.owner.leaving = true
		if s.owner.token != 0 {
			s.leave()
		}
		return nil
	})
}

func (s *Socket) leave() {
	if s.left.Swap(true) {
		return
	}
	s.owner.reclaim.Stop()
	if s.option(unix.SOL_SOCKET, unix.SO_RCVLOWAT) != s.owner.token {
		return
	}
	_ = unix.SetsockoptInt(s.fd, unix.SOL_IP, unix.IP_RECVERR, 0)
	_ = unix.SetsockoptInt(s.fd, unix.SOL_IPV6, unix.IPV6_RECVERR, 0)
	for err := error(nil); err == nil; { // evidence of sends outlasts that
		_, _, err = unix.Recvfrom(s.fd, nil, unix.MSG_ERRQUEUE|unix.MSG_DONTWAIT)
	}
	s.option(unix.SOL_SOCKET, unix.SO_ERROR) // which clears it
}
