//go:build linux

package rxring

import (
	"time"

	"github.com/xdpfab/xdpfab/internal/packet"
)

// FastLap is the longest time for a lap of a stream that is polled. Tests raise it.
var FastLap = packet.FastLap

// sender follows the IPv4 IDs on a ring, to tell a stream that invites polling.
type sender struct {
	id     uint16 // of the last frame
	frames int    // of this lap
	began  time.Duration
	fast   bool // the last lap was, and all frames since have kept in step
}

// invites takes the ID of the last of n frames.
func (s *sender) invites(id uint16, n int) bool {
	inStep := id-s.id == uint16(n)*packet.InvitingStep
	s.id = id
	s.frames += n
	switch {
	case !inStep:
		s.frames, s.fast = 0, false
	case s.frames >= packet.Lap:
		at := now()
		s.fast = at-s.began < FastLap
		s.frames, s.began = 0, at
	}
	return s.fast
}
