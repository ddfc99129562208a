package session

import (
	"errors"
	"net/netip"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

const (
	// batchPackets queued packets are a full batch.
	batchPackets = 32
	// heldPackets may wait for the handshake.
	heldPackets = 256
	// smallPacket fits nearly every path, so the link is not asked for its limit again
	// unless it refuses one.
	smallPacket = 512

	levels = layer.TransmitComplete | layer.DeliveryComplete | layer.CommitComplete
)

// packet is a data packet that the link does not have yet. Its header is
// written last, since the peer's ID may be unknown until then.
type packet struct {
	buf   []byte
	first uint64
	count int
	kind  wire.Type
	ecn   uint8
	flags layer.Flags   // AsSocket if the kernel is to fragment it, and that of laneFor
	dueAt time.Duration // when it began to wait for the handshake
}

// outbox keeps More messages from the link until a flush, so that control
// packets neither wait behind them nor push them out.
type outbox struct {
	packets queue[packet]
	due     int     // how many of the first packets have been flushed
	open    *packet // the last packet, while it takes more messages
	limit   int     // the longest packet
	asked   bool    // the link was asked for limit during this batch
	spare   pool[[]byte]
	run     [][]byte // for transmitRun

	flushAt, retryAt time.Duration
	latest           uint64 // the link's id of the last packet that it took
}

// Pack is a shortcut through Send for a plain More message that fits in the open packet.
// It changes nothing that Deadline or any waiter depends on.
func (s *Session) Pack(p []byte) (seq uint64, ok bool) {
	if !s.out.fits(p, 0) {
		return 0, false
	}
	s.out.add(p, wire.None)
	s.stats.Accepted++
	return s.stats.Accepted, true
}

// PackAll is Pack for the first of ps. It returns their number and the last seq.
func (s *Session) PackAll(ps [][]byte) (n int, last uint64) {
	pk := s.out.open
	if pk == nil || pk.ecn != 0 {
		return 0, 0
	}
	var used int
	n, used = wire.PutEntries(pk.buf[len(pk.buf):min(cap(pk.buf), s.out.limit)], ps)
	pk.buf = pk.buf[:len(pk.buf)+used]
	pk.count += n
	s.stats.Accepted += uint64(n)
	return n, s.stats.Accepted
}

func (o *outbox) fits(p []byte, ecn uint8) bool {
	return o.open != nil && o.open.ecn == ecn && o.packable(len(o.open.buf), p)
}

func (o *outbox) packable(used int, p []byte) bool {
	return used+wire.EntrySize+len(p) <= o.limit && len(p) <= wire.MaxEntry
}

func (o *outbox) add(p []byte, l wire.Level) {
	o.open.buf = wire.AppendEntry(o.open.buf, l, p)
	o.open.count++
}

// Send accepts a message, or refuses it and flushes. With no room the error is
// cq.ErrAgain. local is the source that the caller asks for, if any.
func (s *Session) Send(p []byte, local netip.Addr, ecn uint8, flags layer.Flags) (uint64, error) {
	err := s.refusal(local, flags)
	if err == nil {
		if err = s.accept(p, ecn, flags); err != nil && !s.out.asked && errors.Is(err, syscall.EMSGSIZE) {
			err = s.accept(p, ecn, flags) // now with the path's new limit
		}
	}
	if err != nil || flags&layer.More == 0 || s.batchFull() {
		s.Flush()
	} else if s.out.flushAt == Never && s.cfg.MaxDelay > 0 {
		s.out.flushAt = after(s.cfg.Now(), s.cfg.MaxDelay)
	}
	if err != nil {
		return 0, err
	}
	return s.stats.Accepted, nil
}

func (s *Session) batchFull() bool {
	return s.out.open == nil && s.out.packets.len()-s.out.due >= batchPackets
}

func (s *Session) refusal(local netip.Addr, flags layer.Flags) error {
	switch {
	case s.state == over:
		return s.fault
	case s.end.begun:
		return errWriteClosed
	case s.state == listening:
		return errNoPeer
	case local.IsValid() && s.in.local.IsValid() && local.Unmap().WithZone("") != s.in.local.WithZone(""):
		return errOtherLocal
	case flags&layer.AsSocket != 0:
		return s.takePending()
	}
	return nil
}

func (s *Session) accept(p []byte, ecn uint8, flags layer.Flags) error {
	o := &s.out
	level := flags & levels
	fits := o.fits(p, ecn)
	if !fits {
		if err := s.prepare(len(p), flags); err != nil {
			return err
		}
	}
	if level != 0 && !s.cfg.Completions.Reserve() {
		return cq.ErrFull
	}
	if fits {
		o.add(p, wireLevel(level))
		o.open.flags |= laneFor(flags)
	} else if err := s.newPacket(p, ecn, flags); err != nil {
		if level != 0 {
			s.cfg.Completions.Cancel()
		}
		return err
	}
	s.stats.Accepted++
	if level != 0 {
		s.requests.add(s.stats.Accepted, level)
	}
	return nil
}

// prepare checks that there can be another packet, for a message of this size.
func (s *Session) prepare(size int, flags layer.Flags) error {
	o := &s.out
	o.open = nil
	if s.batchFull() || flags&(layer.AsSocket|layer.More) == layer.AsSocket {
		s.Flush()
	}
	o.asked = o.asked && o.packets.len() > o.due
	if !o.asked && (s.cfg.Pack || size+wire.HeaderSize > min(o.limit, smallPacket)) {
		o.limit, o.asked = s.cfg.Link.PayloadLimit(s.peer.Peer), true
	}
	if size+wire.HeaderSize > o.limit && !s.mayFragment(size, flags) {
		return errTooLong
	}
	if s.Stalled() {
		s.drain()
	}
	if s.Full() {
		return cq.ErrAgain
	}
	if s.state != established && o.packets.len() == heldPackets {
		s.failFirst(s.handshakeError())
	}
	return nil
}

// Full reports whether a message that needs a new packet finds no room.
func (s *Session) Full() bool {
	if s.end.begun {
		return false // Send fails with EPIPE and does not wait
	}
	if s.state == established {
		return s.Stalled()
	}
	return s.out.packets.len() == heldPackets && !s.handshake.overdue
}

func (s *Session) mayFragment(size int, flags layer.Flags) bool {
	most := 0xffff - 8 // what the length fields of UDP and IP can say
	if s.peer.Peer.Addr().Is4() {
		most -= 20
	}
	return flags&layer.AsSocket != 0 && !s.cfg.DontFragment && size+wire.HeaderSize <= most
}

func (s *Session) newPacket(p []byte, ecn uint8, flags layer.Flags) error {
	o := &s.out
	o.packets.push(packet{})
	pk := o.packets.last() // filled in place, as copying it would wait for the buffer's memory
	pk.first, pk.kind, pk.ecn, pk.flags = s.stats.Accepted+1, wire.Packed, ecn, laneFor(flags)
	pk.buf = o.spare.get()[:0]
	pk.buf = append(pk.buf, make([]byte, wire.HeaderSize)...)
	s.trimLater()
	level := wireLevel(flags)
	if s.cfg.Pack && flags&layer.More != 0 && o.packable(wire.HeaderSize, p) {
		o.open = pk
		o.add(p, level)
		return nil
	}
	pk.buf = append(pk.buf, p...)
	pk.count, pk.kind = 1, wire.DataType(level)
	if len(pk.buf) > o.limit {
		pk.flags |= layer.AsSocket
	}
	if s.state == established && flags&layer.More == 0 && o.packets.len() == 1 {
		// Nothing is ahead of it, so the caller can have the link's own refusal.
		if err := s.transmit(pk, 0); !isAgain(err) {
			o.pop()
			return err
		}
	}
	return nil
}

// laneFor keeps a message that asks for a completion out of GSO runs, whose failures
// cannot be told apart.
func laneFor(flags layer.Flags) layer.Flags {
	if flags&layer.TransmitComplete != 0 {
		return layer.KeepOnRing
	}
	return 0
}

func wireLevel(flags layer.Flags) wire.Level {
	switch {
	case flags&layer.DeliveryComplete != 0:
		return wire.Delivery
	case flags&layer.CommitComplete != 0:
		return wire.Commit
	}
	return wire.None
}
