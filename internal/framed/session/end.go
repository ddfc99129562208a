package session

import (
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
)

const (
	// grace is how long the stream stays open, after the peer's end mark, for the next
	// of the messages that the mark overtook.
	grace = 100 * time.Millisecond
	// notices is how often Close or Reset is sent. Neither is acknowledged.
	notices = 3
)

// ending is the end of the stream that this session sends.
type ending struct {
	begun, saidClose    bool
	held                bool          // the mark waits for the queued data
	next, pause, giveUp time.Duration // giveUp is Never unless an EndAck is awaited
	unacked             error         // why no EndAck came
	failure             error         // the error of the first message to fail after CloseWrite
}

// peerEnding is the end of the stream that this session receives.
type peerEnding struct {
	marked   bool // the peer has said how many messages it sent
	total    uint64
	closed   bool // the peer has released its endpoint
	graceEnd time.Duration
	ended    bool // no more messages are admitted
}

// CloseWrite begins the end of the stream. Ended says when that is done.
func (s *Session) CloseWrite() {
	if s.end.begun {
		return
	}
	s.end.begun = true
	s.Flush()
	if s.state != listening && s.state != over {
		s.beginEnd(s.cfg.Now())
	}
}

func (s *Session) beginEnd(now time.Duration) {
	e := &s.end
	e.giveUp, e.pause, e.unacked = after(now, s.cfg.ConfirmTimeout), 0, nil
	if s.state == established {
		s.sendEnd(now)
	} else {
		s.expediteHandshake(now)
	}
}

func (s *Session) sendEnd(now time.Duration) {
	e := &s.end
	e.held = s.Stalled()
	if e.held {
		// The end mark must follow the queued data, and the timeout for its
		// acknowledgement starts only when it has been sent.
		e.next, e.giveUp = now+idlePause, after(now+idlePause, s.cfg.ConfirmTimeout)
		return
	}
	s.sendHeader(wire.End, s.stats.Accepted)
	e.pause = s.backoff(e.pause)
	e.next = now + e.pause
}

func (s *Session) tickEnd(now time.Duration) {
	if now >= s.end.next {
		s.sendEnd(now)
	}
	if now >= s.end.giveUp {
		s.stopEnd(s.endUnconfirmed())
	}
}

func (s *Session) endUnconfirmed() error {
	if s.state == established {
		return errEndUnconfirmed
	}
	why := s.handshakeError()
	return advice.New(why.Error(), why, cq.ErrUnconfirmed)
}

func (s *Session) stopEnd(why error) {
	s.end.next, s.end.giveUp = Never, Never
	s.end.held, s.end.unacked = false, why
}

func (s *Session) onEndAck(total uint64) bool {
	ours := s.end.begun && total == s.stats.Accepted
	if ours && s.state == established {
		s.stopEnd(nil)
	}
	return ours
}

// Ended reports, after CloseWrite, whether every message has its outcome and the
// end mark has been acknowledged or given up on.
func (s *Session) Ended() bool {
	return s.end.giveUp == Never && s.out.packets.len() == 0 && s.flights.len() == 0 && s.requests.open == 0
}

// EndError returns nil if the peer has acknowledged the end mark or no longer
// needs it, and otherwise the reason. Call it when the wait for Ended is over.
func (s *Session) EndError() error {
	switch {
	case s.state == over && !s.peerEnd.closed:
		return s.fault
	case s.end.giveUp != Never:
		return s.endUnconfirmed()
	}
	return s.end.unacked
}

// TakeFailure returns, once, the error of a message that failed after CloseWrite.
func (s *Session) TakeFailure() (err error) {
	err, s.end.failure = s.end.failure, nil
	return err
}

// Unused reports whether no message was ever accepted and the peer's port is known
// to be closed. Such a session has nothing to wait for when it closes.
func (s *Session) Unused() bool {
	return s.state == calling && s.stats.Accepted == 0 && errors.Is(s.handshake.obstacle, syscall.ECONNREFUSED)
}

func (s *Session) onEnd(p *wire.Packet) bool {
	e := &s.peerEnd
	if p.Word < s.seen.highest || e.marked && p.Word != e.total {
		return false
	}
	if s.state != established {
		return true
	}
	if p.Type == wire.End {
		s.sendHeader(wire.EndAck, p.Word)
	} else {
		e.closed = true
		s.stop(errPeerClosed)
		// Close may have overtaken acknowledgements as well as messages.
		e.graceEnd = s.cfg.Now() + grace
	}
	if !e.marked {
		e.marked, e.total = true, p.Word
		s.awaitStragglers()
	}
	return true
}

func (s *Session) awaitStragglers() {
	e := &s.peerEnd
	e.ended, e.graceEnd = s.seen.admitted == e.total, s.cfg.Now()+grace
}

func (s *Session) endStream() {
	s.peerEnd.ended, s.peerEnd.graceEnd = true, Never
	if s.peerEnd.closed {
		s.abandonRequests(cq.ErrUnconfirmed)
	}
}

func (s *Session) onReset(id uint32) bool {
	if s.peerID == 0 || id != s.peerID {
		return false
	}
	switch s.state {
	case echoing:
		s.restartHandshake()
	case established:
		s.fail(errReset)
		s.abandonRequests(errResetUnconfirmed)
	default: // there is no connection to end
	}
	return true
}

// fail ends both directions, except that a stream with an end mark still ends
// in io.EOF.
func (s *Session) fail(why error) {
	s.stop(why)
	if !s.peerEnd.marked {
		s.endStream()
	}
}

// stop ends all sending for good.
func (s *Session) stop(why error) {
	s.state, s.fault, s.pending, s.handshake.next, s.alive.next = over, why, nil, Never, Never
	s.failQueued(why)
	s.stopEnd(nil)
	for i, l := range s.acks {
		s.acks[i] = newAckList(l.kind)
	}
}

// Leave tells the peer that this end closes, or aborts, and fails the messages
// that the link does not have. It reports whether it sent anything. Only
// Transmitted, Return, Released, Farewell, TakeFailure and Stats may follow.
func (s *Session) Leave(abort bool) (told bool) {
	// A peer that has received the Echo may already consider itself connected.
	told = s.state == established || s.state == echoing
	if told {
		now := s.cfg.Now()
		for i := range s.acks {
			s.sendFresh(&s.acks[i])
			s.repeatAcks(&s.acks[i], now)
		}
		notice := wire.Header{Type: wire.Close, ID: s.peerID, Word: s.stats.Accepted}
		if abort {
			notice = wire.Header{Type: wire.Reset, ID: s.id}
		}
		s.end.saidClose = !abort
		s.scratch = notice.Append(s.scratch[:0])
		for range notices {
			s.sendControl(s.peer)
		}
	}
	why := cq.ErrAborted
	if !abort && s.state != established {
		why = advice.New(s.handshakeError().Error(), s.handshakeError(), cq.ErrAborted)
	}
	s.failQueued(why)
	s.stop(net.ErrClosed)
	s.endStream()
	s.abandonRequests(cq.ErrUnconfirmed)
	s.stats.Lost += uint64(s.in.unread)
	s.in, s.trimming = inbox{lent: s.in.lent}, trimming{next: Never}
	return told
}

// NoMoreReports says that the link will not report on the packets that it has.
func (s *Session) NoMoreReports() {
	for s.flights.len() > 0 {
		s.Transmitted(s.flights.first().id, cq.ErrUnconfirmed, false)
	}
}

// Released is NoMoreReports that also closes the completion queue.
func (s *Session) Released() {
	s.NoMoreReports()
	s.cfg.Completions.Close()
}
