package session

import (
	"net/netip"
	"time"

	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// staleICMP is how long after the handshake an unreachable error may still be
// about one of its unanswered packets.
const staleICMP = 100 * time.Millisecond

// firstCallPause outlasts a busy listener's answer. Sooner repeats from a crowd of
// callers would be most of its load.
const firstCallPause = 32 * time.Millisecond

type handshake struct {
	next, pause time.Duration
	cookie      uint64
	// obstacle is why the peer seems not to answer, or nil for plain silence.
	obstacle error
	repeated bool // a packet went unanswered
	// overdue is set once a message has timed out waiting for the handshake. After
	// that a full outbox fails its oldest packet instead of blocking the sender.
	overdue bool
	doneAt  time.Duration
	replies replyLimit
}

// Connect makes a listening session call peer.
func (s *Session) Connect(peer netip.AddrPort) {
	s.peer = layer.Dest{Peer: peer}
	s.handshake.obstacle = nil
	s.enter(calling)
}

func (s *Session) enter(st state) {
	s.state, s.handshake.pause = st, 0
	s.callPeer(s.cfg.Now())
}

// callPeer sends or repeats this end's Hello or Echo. The repeats come
// faster while a message or the end mark waits for the handshake.
func (s *Session) callPeer(now time.Duration) {
	h := &s.handshake
	if s.state == calling {
		s.sendHandshakePacket(wire.Hello, 0, 0, s.peer)
	} else {
		s.sendHandshakePacket(wire.Echo, s.peerID, h.cookie, s.peer)
	}
	h.repeated = h.repeated || h.pause > 0
	if s.out.due > 0 || s.end.giveUp != Never {
		h.pause = s.backoff(max(h.pause, firstCallPause/2))
	} else {
		h.pause = min(max(2*h.pause, firstCallPause), idlePause)
	}
	h.next = now + h.pause
}

// expediteHandshake repeats the handshake now if it had slowed to the idle rate.
// It is called when a message or the end mark begins to wait for it.
func (s *Session) expediteHandshake(now time.Duration) {
	if s.handshake.pause > s.backoff(s.handshake.pause) {
		s.callPeer(now)
	}
}

func (s *Session) sendHandshakePacket(t wire.Type, id uint32, cookie uint64, to layer.Dest) (noRoom bool) {
	s.scratch = appendHandshake(s.scratch[:0], t, id, s.id, cookie)
	return s.sendControl(to)
}

func (s *Session) cookieFor(addr netip.AddrPort, id uint32) uint64 {
	cookie, _ := s.signer.sign(addr, id)
	return cookie
}

// onCall handles Hello, and an Echo for this end's ID. It reports whether the
// packet belongs here.
func (s *Session) onCall(p *wire.Packet, from layer.Dest) bool {
	caller, fromPeer := p.Source(), s.IsPeer(from.Peer)
	switch {
	case s.state == calling && fromPeer && caller == s.id:
		s.fail(errReflected)
		return true
	case s.state == established && fromPeer && caller == s.peerID:
		s.sendHandshakePacket(wire.Welcome, caller, 0, s.peer)
		return true
	case s.state >= established:
		if s.mayReply() {
			s.sendHandshakePacket(wire.Busy, caller, 0, from)
			if s.state == established && fromPeer {
				// The peer has restarted, or this is an old packet. Only a
				// restarted peer answers a Probe, with Reset.
				s.sendHeader(wire.Probe, 0)
			}
		}
		return false
	case s.state != listening && !fromPeer, s.state == echoing && caller != s.peerID:
		// Whoever got the Echo may already be sending to this ID, so no other
		// caller may have it.
		return false
	case p.Type == wire.Hello:
		s.sendHandshakePacket(wire.Cookie, caller, s.cookieFor(from.Peer, caller), from)
		return true
	case p.Cookie() != s.cookieFor(from.Peer, caller):
		return false
	}
	if s.state == listening {
		s.peer = from
	}
	s.sendHandshakePacket(wire.Welcome, caller, 0, s.peer)
	s.features = p.Features()
	s.establish(caller, from.Local)
	return true
}

// onAnswer handles Cookie, Welcome and Busy from the peer's address.
func (s *Session) onAnswer(p *wire.Packet, local netip.Addr) bool {
	switch {
	case s.state >= established:
		return p.Source() == s.peerID
	case p.Type == wire.Busy:
		s.handshake.obstacle = errBusy
	case p.Type == wire.Cookie && s.state == calling:
		s.peerID, s.handshake.cookie, s.handshake.obstacle = p.Source(), p.Cookie(), nil
		s.features = p.Features()
		s.enter(echoing)
	case s.state == calling || p.Source() != s.peerID:
		return false
	case p.Type == wire.Welcome:
		s.establish(s.peerID, local)
	}
	return true
}

// restartHandshake starts again after the listener that gave the cookie has gone.
// The new ID keeps out packets that the old listener sent earlier.
func (s *Session) restartHandshake() {
	s.newID()
	s.peerID = 0
	s.enter(calling)
}

func (s *Session) establish(peerID uint32, local netip.Addr) {
	now := s.cfg.Now()
	s.state, s.peerID, s.in.local, s.pending = established, peerID, local, nil
	s.handshake.next, s.handshake.doneAt, s.handshake.obstacle = Never, now, nil
	s.seen = newWindow()
	s.watchPeer(now)
	s.drain()
	if s.end.begun {
		s.beginEnd(now)
	}
}

// handshakeError is the error for anything that timed out waiting for the handshake.
func (s *Session) handshakeError() error {
	if s.handshake.obstacle != nil {
		return s.handshake.obstacle
	}
	return errSilent
}

// Hint says why a session that has heard no framed peer may never hear one, or
// returns nil.
func (s *Session) Hint() error {
	switch s.state {
	case listening:
		return s.handshake.obstacle
	case calling, echoing:
		return s.handshakeError()
	default:
		return nil
	}
}

func (s *Session) mayReply() bool { return s.handshake.replies.allow(s.cfg.Now()) }
