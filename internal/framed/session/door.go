package session

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

const (
	// keyUses is how many callers are let in under one key. The key before it stays
	// valid, so a cookie outlasts that many.
	keyUses = 8192
	// farewellMemory is how many closed connections are remembered, at least.
	farewellMemory = 2048
)

// Door answers the packets that belong to none of a listener's sessions. It keeps
// nothing about a caller until that has returned its cookie. Like a Session it does
// no I/O, and is not safe for concurrent use.
type Door struct {
	link    Link
	now     func() time.Duration
	random  *rand.ChaCha8
	keys    [2]key // the newer first, as in closed
	uses    int    // callers let in since the newer was made
	closed  [2]map[connection]wire.Header
	replies replyLimit
	scratch []byte
	stray   uint64
}

// key makes cookies, each of which lets its caller in once. Otherwise a late copy of
// an Echo would begin a connection again, with the same IDs and with seqs from 1.
type key struct {
	*signer
	spent map[uint64]struct{}
}

type connection struct {
	peer netip.AddrPort
	id   uint32 // this end's
}

// Caller has returned its cookie. Accept makes its session.
type Caller struct {
	from       layer.Dest
	id, peerID uint32
	features   wire.Features
}

// NewDoor takes its arguments as Config has them.
func NewDoor(link Link, now func() time.Duration, seed [32]byte) *Door {
	d := &Door{link: link, now: now, random: rand.NewChaCha8(seed)}
	d.keys = [2]key{d.newKey(), d.newKey()}
	return d
}

func (d *Door) newKey() key { return key{newSigner(d.random), map[uint64]struct{}{}} }

// Stray counts the packets that were no step of a handshake, or were turned away.
func (d *Door) Stray() uint64 { return d.stray }

// Input handles a datagram that no session Takes, and reports whether it lets a
// caller in. Without room it answers callers with Busy.
func (d *Door) Input(m *layer.Message, room bool) (Caller, bool) {
	p, err := wire.Parse(m.Data)
	switch {
	case err != nil:
		if errors.Is(err, wire.ErrVersion) && wire.VersionOf(m.Data) != 0 {
			d.refuse(m, wire.AppendNotice(d.scratch[:0], m.Data))
		}
	case p.Type == wire.Hello:
		cookie, id := d.keys[0].sign(m.Peer, p.Source())
		if room {
			d.reply(m, appendHandshake(d.scratch[:0], wire.Cookie, p.Source(), id, cookie))
			return Caller{}, false
		}
		d.refuse(m, appendHandshake(d.scratch[:0], wire.Busy, p.Source(), id, 0))
	case p.Type == wire.Echo && d.keyOf(&p, m.Peer) != nil:
		if room {
			return d.letIn(&p, m), true
		}
		d.refuse(m, appendHandshake(d.scratch[:0], wire.Busy, p.Source(), p.ID, 0))
	case p.Type != wire.Reset && p.Type != wire.Close && p.Type != wire.Busy:
		d.refuse(m, d.notice(connection{m.Peer, p.ID}).Append(d.scratch[:0]))
	}
	d.stray++
	return Caller{}, false
}

// keyOf returns the key that made an Echo's cookie, or nil if none did or it is spent.
func (d *Door) keyOf(p *wire.Packet, from netip.AddrPort) *key {
	for i := range d.keys {
		k := &d.keys[i]
		if cookie, id := k.sign(from, p.Source()); cookie == p.Cookie() && id == p.ID {
			if _, spent := k.spent[cookie]; !spent {
				return k
			}
		}
	}
	return nil
}

func (d *Door) letIn(p *wire.Packet, m *layer.Message) Caller {
	d.keyOf(p, m.Peer).spent[p.Cookie()] = struct{}{}
	if d.uses++; d.uses == keyUses {
		d.keys, d.uses = [2]key{d.newKey(), d.keys[0]}, 0
	}
	return Caller{replyTo(m), p.ID, p.Source(), p.Features()}
}

// notice is the answer to a packet for a connection that is not there.
func (d *Door) notice(c connection) wire.Header {
	for _, closed := range d.closed {
		if h, ok := closed[c]; ok {
			return h
		}
	}
	return wire.Header{Type: wire.Reset, ID: c.id}
}

func (d *Door) reply(m *layer.Message, packet []byte) {
	d.scratch = packet
	_, _ = d.link.Send(packet, replyTo(m), 0) // the caller repeats itself
}

func (d *Door) refuse(m *layer.Message, packet []byte) {
	if d.scratch = packet; d.replies.allow(d.now()) {
		d.reply(m, packet)
	}
}

// Farewell is the Close notice that a session sent, if it sent one.
type Farewell struct {
	connection
	notice wire.Header
}

// Farewell may be called after Leave.
func (s *Session) Farewell() Farewell {
	if !s.end.saidClose {
		return Farewell{}
	}
	return Farewell{connection{s.peer.Peer, s.id}, wire.Header{Type: wire.Close, ID: s.peerID, Word: s.stats.Accepted}}
}

// Remember makes the door repeat a Close notice to a peer that has missed it. A
// Reset would tell that peer of an abort that never was.
func (d *Door) Remember(f Farewell) {
	if f == (Farewell{}) {
		return
	}
	if d.closed[0] == nil || len(d.closed[0]) == farewellMemory {
		d.closed = [2]map[connection]wire.Header{{}, d.closed[0]}
	}
	d.closed[0][f.connection] = f.notice
}

// Accept returns the established session of a caller, and welcomes that.
func Accept(cfg Config, c Caller) *Session {
	s := blank(cfg)
	s.id, s.peer, s.features = c.id, c.from, c.features
	s.sendHandshakePacket(wire.Welcome, c.peerID, 0, s.peer)
	s.establish(c.peerID, c.from.Local)
	return s
}

// Takes reports whether a datagram from the peer's address is for this accepted
// session. Once it is over, calls are for the door: the address may have a new owner.
func (s *Session) Takes(m *layer.Message) bool { return s.state != over || !wire.IsCall(m.Data) }
