package session

import (
	"errors"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// Flush hands every queued message to the link. Those that must wait for the
// handshake follow later by themselves, and those that find no room with Retry.
func (s *Session) Flush() {
	o := &s.out
	o.open, o.flushAt = nil, Never
	if o.packets.len() == 0 {
		return
	}
	fresh := o.packets.all()[o.due:]
	o.due = o.packets.len()
	if s.state != established {
		now := s.cfg.Now()
		for i := range fresh {
			fresh[i].dueAt = now
		}
		s.expediteHandshake(now)
	} else if len(fresh) > 2 && s.cfg.Pack {
		s.pad(fresh)
	}
	s.drain()
}

// Stalled reports whether flushed messages wait for room on the link.
func (s *Session) Stalled() bool { return s.state == established && s.out.due > 0 }

// Retry tries a Stalled session's link again. It returns the link's id of the latest packet.
func (s *Session) Retry() (latest uint64) {
	s.drain()
	return s.out.latest
}

// drain gives the flushed packets to the link. Before the handshake is done, it
// fails those that have waited for ConfirmTimeout.
func (s *Session) drain() {
	o := &s.out
	o.retryAt = Never
	for o.due > 0 && s.state != established {
		if at := after(o.packets.first().dueAt, s.cfg.ConfirmTimeout); s.cfg.Now() < at {
			o.retryAt = at
			return
		}
		s.handshake.overdue, s.pending = true, s.handshakeError()
		s.failFirst(s.pending)
	}
	if o.due > 1 && s.cfg.SendRun != nil {
		s.transmitRun()
	}
	for o.due > 0 {
		more := layer.More
		if o.due == 1 {
			more = 0
		}
		switch err := s.transmit(o.packets.first(), more); {
		case err == nil:
			o.pop()
		case isAgain(err):
			return
		default:
			s.failFirst(err)
		}
	}
	if s.end.held {
		s.beginEnd(s.cfg.Now())
	}
}

func (s *Session) transmit(pk *packet, more layer.Flags) error {
	wire.Header{Type: pk.kind, ID: s.peerID, Word: pk.first}.Put(pk.buf)
	to := s.peer
	to.ECN = pk.ecn
	id, err := s.cfg.Link.Send(pk.buf, to, pk.flags|more|layer.TransmitComplete)
	if err == nil {
		s.launched(pk, id)
	} else if errors.Is(err, syscall.EMSGSIZE) && !s.out.asked {
		s.out.limit = 0
	}
	return err
}

// transmitRun offers the link the flushed packets all at once, if they begin with a run.
func (s *Session) transmitRun() {
	o := &s.out
	due := o.packets.all()[:o.due]
	if len(due[0].buf) != len(due[1].buf) {
		return
	}
	o.run = o.run[:0]
	for i := 0; i < len(due) && due[i].flags == 0 && due[i].ecn == due[0].ecn; i++ {
		pk := &due[i]
		wire.Header{Type: pk.kind, ID: s.peerID, Word: pk.first}.Put(pk.buf)
		o.run = append(o.run, pk.buf)
	}
	to := s.peer
	to.ECN = due[0].ecn
	for n, last := s.cfg.SendRun(o.run, to); n > 0; n-- {
		s.launched(o.packets.first(), last-uint64(n-1))
		o.pop()
	}
}

// launched notes that the link has taken pk.
func (s *Session) launched(pk *packet, id uint64) {
	s.flights.push(flight{id: id, first: pk.first, count: pk.count})
	s.out.latest = id
	s.requests.sent = pk.first + uint64(pk.count)
}

func (s *Session) failFirst(err error) {
	pk := s.out.packets.first()
	s.settle(pk.first, pk.count, err)
	s.out.pop()
}

func (o *outbox) pop() {
	o.spare.put(o.packets.first().buf)
	o.packets.pop()
	o.due = max(0, o.due-1)
}

// failQueued fails every message that the link does not have.
func (s *Session) failQueued(err error) {
	s.out.open, s.out.flushAt, s.out.retryAt = nil, Never, Never
	for s.out.packets.len() > 0 {
		s.failFirst(err)
	}
}
