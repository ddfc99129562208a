package udp

import (
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// reclaimInterval bounds how long an endpoint is without its error queue after a
// successor has given up.
const reclaimInterval = time.Second

// ownership decides who turns a shared socket's error queue off. A plain reader would
// get every peer's ICMP errors, and never empty the queue; an endpoint needs it. So
// the last endpoint to claim the socket owns the queue, and turns it off as it leaves.
// Its token is in SO_RCVLOWAT, which all sharers see and UDP does not use.
type ownership struct {
	mu      sync.Mutex
	token   int         // 0 until the socket is shared
	reclaim *time.Timer // runs from then until the endpoint leaves
	left    bool        // until then the descriptor is open, as Close leaves first
}

// Shared reports whether the socket was adopted or offered.
func (s *Socket) Shared() bool {
	s.owner.mu.Lock()
	defer s.owner.mu.Unlock()
	return s.owner.token != 0
}

// Offer precedes the passing on of a duplicate, and is called under Control. Only its
// first call claims the socket, so it takes nothing from a successor.
func (s *Socket) Offer() {
	s.owner.mu.Lock()
	defer s.owner.mu.Unlock()
	if s.owner.token != 0 {
		return
	}
	s.owner.token = 1<<30 | rand.IntN(1<<30)
	if s.owner.left {
		s.closeErrorQueue()
		return
	}
	s.claim()
	s.owner.reclaim = time.AfterFunc(reclaimInterval, s.reclaim)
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
	s.owner.mu.Lock()
	defer s.owner.mu.Unlock()
	if s.owner.left {
		return
	}
	if s.option(unix.SOL_IP, unix.IP_RECVERR) == 0 && s.option(unix.SOL_IPV6, unix.IPV6_RECVERR) == 0 {
		s.claim()
	}
	s.owner.reclaim.Reset(reclaimInterval)
}

// LeaveToSuccessor turns the error queue off, unless another endpoint has claimed it.
func (s *Socket) LeaveToSuccessor() {
	s.owner.mu.Lock()
	defer s.owner.mu.Unlock()
	if s.owner.left {
		return
	}
	if s.owner.left = true; s.owner.token == 0 {
		return
	}
	s.owner.reclaim.Stop()
	if s.option(unix.SOL_SOCKET, unix.SO_RCVLOWAT) == s.owner.token {
		s.closeErrorQueue()
	}
}

func (s *Socket) closeErrorQueue() {
	_ = unix.SetsockoptInt(s.fd, unix.SOL_IP, unix.IP_RECVERR, 0)
	_ = unix.SetsockoptInt(s.fd, unix.SOL_IPV6, unix.IPV6_RECVERR, 0)
	for err := error(nil); err == nil; { // evidence of sends outlasts that
		_, _, err = unix.Recvfrom(s.fd, nil, unix.MSG_ERRQUEUE|unix.MSG_DONTWAIT)
	}
	s.option(unix.SOL_SOCKET, unix.SO_ERROR) // which clears it
}
