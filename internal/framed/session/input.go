package session

import (
	"errors"
	"net/netip"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// Input handles a datagram from anybody, and keeps no reference to it. kernel
// says that the kernel socket carried it.
func (s *Session) Input(m *layer.Message, kernel bool) {
	var p wire.Packet
	err := p.Parse(m.Data)
	if err != nil {
		s.onUnreadable(m, err)
	}
	if err != nil || !s.dispatch(&p, m, kernel) {
		s.stats.Stray++
	} else if s.alive.next != Never && p.Type != wire.Busy { // a peer that has given up says Busy
		s.alive.heard(s.cfg.Now())
	}
}

func replyTo(m *layer.Message) layer.Dest { return layer.Dest{Peer: m.Peer, Local: m.Local} }

// dispatch reports whether the packet belongs to this connection.
func (s *Session) dispatch(p *wire.Packet, m *layer.Message, kernel bool) bool {
	switch {
	case p.Type == wire.Reset:
		return s.IsPeer(m.Peer) && s.onReset(p.ID)
	case p.Type == wire.Hello, p.Type == wire.Echo && p.ID == s.id:
		return s.onCall(p, replyTo(m))
	case p.ID != s.id:
		// The sender may be the peer of an earlier endpoint at this address.
		if p.Type != wire.Close && p.Type != wire.Busy && s.mayReply() {
			s.scratch = wire.Header{Type: wire.Reset, ID: p.ID}.Append(s.scratch[:0])
			s.sendControl(replyTo(m))
		}
		return false
	case s.state == listening || !s.IsPeer(m.Peer):
		return false
	case p.Type == wire.Cookie, p.Type == wire.Welcome, p.Type == wire.Busy:
		return s.onAnswer(p, m.Local)
	case s.state == echoing:
		s.establish(s.peerID, m.Local) // the Welcome is lost or late
	case s.seen.words == nil:
		return false // never established
	}
	if p.Type.IsData() {
		return s.onData(p, m, kernel)
	}
	return s.onControl(p)
}

func (s *Session) onControl(p *wire.Packet) bool {
	switch p.Type {
	case wire.Delivered:
		s.onAck(p, layer.DeliveryComplete)
	case wire.Committed:
		s.onAck(p, layer.CommitComplete)
	case wire.End, wire.Close:
		return s.onEnd(p)
	case wire.EndAck:
		return s.onEndAck(p.Word)
	default: // a Probe that finds the right ID needs no answer
	}
	return true
}

// onUnreadable handles plain UDP and other versions of the protocol. A caller's
// handshake fails. A listener only keeps the reason for Hint, or else anybody
// could end it with one datagram.
func (s *Session) onUnreadable(m *layer.Message, err error) {
	why := errPlain
	switch {
	case errors.Is(err, wire.ErrMalformed):
		return
	case errors.Is(err, wire.ErrForeign):
	case wire.VersionOf(m.Data) == 0:
		if speaks, source := wire.ParseNotice(m.Data); source == s.id && s.state == calling && s.IsPeer(m.Peer) {
			s.fail(versionError(speaks))
		}
		return
	case s.mayReply():
		s.scratch = wire.AppendNotice(s.scratch[:0], m.Data)
		s.sendControl(replyTo(m))
		why = versionError(wire.VersionOf(m.Data))
	default:
		return
	}
	if s.state == listening {
		s.handshake.obstacle = why
	} else if s.state == calling && s.IsPeer(m.Peer) {
		s.fail(why)
	}
}

// ICMP handles an error that the network sent back about a packet to addr.
func (s *Session) ICMP(addr netip.AddrPort, err error) {
	passing, passes := errors.AsType[layer.PassingError](err)
	if passes {
		err = passing.Err
	}
	if s.state == listening || !s.IsPeer(addr) || s.absorbICMP(err) {
		return
	}
	s.stats.ICMPErrors++
	s.cfg.Completions.Push(cq.Entry{Err: err, Peer: addr})
	if !passes {
		s.pending = err
	}
}

// LinkError keeps a failure to receive for the next read or Write.
func (s *Session) LinkError(err error) { s.pending = err }

// absorbICMP reports whether to hide err from the application: control packets
// draw such errors from a peer that has not opened its port yet, or has closed it.
// During the handshake it keeps err as the reason for a later timeout.
func (s *Session) absorbICMP(err error) bool {
	switch {
	case !isUnreachable(err):
		return false
	case s.state == established:
		return s.alive.absorb(err, s.stats.Accepted) || s.handshake.repeated && s.cfg.Now() < s.handshake.doneAt+staleICMP
	case s.state != over:
		s.handshake.obstacle = unreachableError(err)
	}
	return true
}

func (s *Session) takePending() (err error) {
	err, s.pending = s.pending, nil
	return err
}
