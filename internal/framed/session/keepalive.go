package session

import (
	"errors"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
)

const (
	// questions in a row without an answer end the session. Each lasts KeepAlive.
	questions = 3
	// repeats is how often a question is sent in that time. With a fifth of the
	// packets lost each way, all 24 round trips fail twice in 10^11 times.
	repeats = 8
)

// liveness is what is known of a silent peer.
type liveness struct {
	next     time.Duration // Never while the peer is not watched
	heardAt  time.Duration
	asked    int    // packets sent since then
	refused  int    // how many of them found the port closed
	icmp     error  // what the network last said about one
	accepted uint64 // Stats.Accepted at the latest
}

func (l *liveness) heard(now time.Duration) { l.heardAt, l.asked, l.refused, l.icmp = now, 0, 0, nil }

// absorb reports whether an ICMP error is about a question, and not about a message.
func (l *liveness) absorb(err error, accepted uint64) bool {
	if l.asked == 0 {
		return false
	}
	if l.icmp = err; errors.Is(err, syscall.ECONNREFUSED) {
		l.refused++
	}
	return accepted == l.accepted
}

func (s *Session) watchPeer(now time.Duration) {
	if s.cfg.KeepAlive > 0 {
		s.alive.heard(now)
		s.alive.next = after(now, s.cfg.KeepAlive)
	}
}

// checkPeer asks a silent peer for a sign of life. It counts packets and not time,
// so that a process that was stopped does not blame its peer.
func (s *Session) checkPeer(now time.Duration) {
	l := &s.alive
	switch due := after(l.heardAt, s.cfg.KeepAlive); {
	case s.end.begun && s.peerEnd.marked:
		l.next = Never // whatever still waits has a timeout of its own
	case now < due:
		l.next = due
	case l.asked >= questions*repeats || min(l.asked, l.refused) >= questions:
		s.giveUpOnPeer()
	default:
		// Every version answers its peer's Echo with Welcome, and with Reset after a
		// restart. Without the cookie it cannot start a connection.
		if noRoom := s.sendHandshakePacket(wire.Echo, s.peerID, 0, s.peer); !noRoom {
			l.asked++
		}
		l.accepted, l.next = s.stats.Accepted, after(now, max(s.cfg.KeepAlive/repeats, time.Millisecond))
	}
}

func (s *Session) giveUpOnPeer() {
	// The peer may still hear this end.
	s.scratch = wire.Header{Type: wire.Reset, ID: s.id}.Append(s.scratch[:0])
	s.sendControl(s.peer)
	why := deadPeerError(s.alive.icmp)
	s.fail(why)
	s.abandonRequests(advice.New(why.Error(), why, cq.ErrUnconfirmed))
}
