// Package nap paces the tries of a sender that waits for a link, where nothing signals
// that the link has room.
package nap

import "time"

// The bounds of a nap.
const (
	Shortest = 500 * time.Microsecond
	Longest  = 8 * time.Millisecond
)

// fastLink is how many datagrams leave from one nap to the next on such a link.
const fastLink = 32

// Pace has naps grow on a slow link. The zero value is that of a fast one.
type Pace struct{ nap time.Duration }

// Fast reports whether it is worth trying without pause for a while, before a nap.
func (p *Pace) Fast() bool { return p.nap == 0 }

// Next returns the nap that follows one since which that many datagrams have left.
func (p *Pace) Next(left uint64) time.Duration {
	if left < fastLink {
		p.nap = min(max(2*p.nap, Shortest), Longest)
	} else if p.nap /= 2; p.nap < Shortest {
		p.nap = 0
	}
	return max(p.nap, Shortest)
}
