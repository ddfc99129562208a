// Package session is one end of the framed protocol, as a state machine. It does
// no I/O, starts no goroutine and never waits: its owner gives it calls, packets
// and the time, one at a time, and it answers through a Link.
package session

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// Link takes a session's packets. Its methods neither wait nor call the session.
type Link interface {
	// Send copies a packet, or refuses it: with cq.ErrAgain if only for now.
	// IDs rise. If flags has TransmitComplete, the owner later calls Transmitted
	// with the ID.
	Send(packet []byte, to layer.Dest, flags layer.Flags) (id uint64, err error)
	// PayloadLimit is the longest packet that the path to a peer takes.
	PayloadLimit(to netip.AddrPort) int
}

// Config describes a session. The fields from Pack on may be zero.
type Config struct {
	Link        Link
	Completions *cq.Queue
	// Now is a monotonic clock.
	Now func() time.Duration
	// Seed is the secret behind connection IDs and cookies.
	Seed [32]byte

	ConfirmTimeout time.Duration
	// MaxDelay is the longest wait of a More message. Negative means no limit.
	MaxDelay           time.Duration
	Pack, DontFragment bool
	// Backlog is how many bytes may wait unread, if that is more than 4 MiB.
	Backlog int
	// KeepAlive, if positive, is how long the peer may be silent before it is asked
	// for a sign of life.
	KeepAlive time.Duration
	// TryRuns says that a link that has rings may still give a run of equal-sized
	// packets to its kernel socket.
	TryRuns bool
	// SendRun, if set, is Link.Send for the first n of several packets, which may be
	// none. Their IDs are consecutive, and the owner calls Transmitted for each.
	SendRun func(packets [][]byte, to layer.Dest) (n int, lastID uint64)
	// Trim is called when an accepted session is idle, for the owner to free its buffers too.
	Trim func()
}

// Never is the Deadline of a session that has no timer running.
const Never time.Duration = math.MaxInt64

type state uint8

const (
	listening   state = iota // has no peer
	calling                  // repeats Hello
	echoing                  // has the peer's ID and cookie, and repeats Echo
	established              // the only state in which messages move
	over                     // ended, for the reason in Session.fault
)

// Session is not safe for concurrent use.
type Session struct {
	cfg    Config
	random *rand.ChaCha8 // nil in an accepted session, as is signer
	signer *signer

	state      state
	fault      error
	id, peerID uint32
	peer       layer.Dest
	features   wire.Features // the peer's
	pending    error         // for the next read or Write, as a socket keeps an ICMP error

	handshake handshake
	out       outbox
	flights   queue[flight]
	requests  requests
	end       ending
	padding   padding
	alive     liveness
	trimming  trimming
	contexts  cq.Contexts

	in       inbox
	seen     window
	peerEnd  peerEnding
	acks     [2]ackList // for wire.Delivery and wire.Commit
	toCommit commitSet

	scratch []byte // the control packet being built
	stats   layer.Stats
}

// New returns a session that listens.
func New(cfg Config) *Session {
	s := blank(cfg)
	s.random = rand.NewChaCha8(cfg.Seed)
	s.signer = newSigner(s.random)
	s.newID()
	return s
}

func blank(cfg Config) *Session {
	s := &Session{cfg: cfg}
	s.in.most = max(minBacklog, cfg.Backlog)
	s.alive.next, s.trimming.next = Never, Never
	s.handshake.next, s.end.next, s.end.giveUp, s.peerEnd.graceEnd = Never, Never, Never, Never
	s.out.flushAt, s.out.retryAt, s.requests.next = Never, Never, Never
	s.acks[0], s.acks[1] = newAckList(wire.Delivered), newAckList(wire.Committed)
	return s
}

func (s *Session) newID() {
	for old := s.id; s.id == old || s.id == 0; {
		s.id = uint32(s.random.Uint64())
	}
}

// Peer returns the peer's address, which is zero while the session listens.
func (s *Session) Peer() netip.AddrPort { return s.peer.Peer }

// IsPeer reports whether addr is the peer's. A zone has several spellings, and
// is not compared.
func (s *Session) IsPeer(addr netip.AddrPort) bool {
	peer := s.peer.Peer
	return addr == peer ||
		addr.Port() == peer.Port() && addr.Addr().Unmap().WithZone("") == peer.Addr().WithZone("")
}

// Deadline is when Tick must next be called. Any other call may move it.
func (s *Session) Deadline() time.Duration {
	return min(s.handshake.next, s.out.flushAt, s.out.retryAt, s.requests.next, s.end.next, s.end.giveUp,
		s.peerEnd.graceEnd, s.acks[0].next(), s.acks[1].next(), s.alive.next, s.trimming.next)
}

// Tick does what has come due.
func (s *Session) Tick() {
	now := s.cfg.Now()
	if now >= s.handshake.next {
		s.callPeer(now)
	}
	if now >= s.out.flushAt {
		s.Flush()
	}
	if now >= s.out.retryAt {
		s.drain()
	}
	if now >= s.requests.next {
		s.expireRequests(now)
	}
	s.tickAcks(now)
	s.tickEnd(now)
	if now >= s.peerEnd.graceEnd {
		s.endStream()
	}
	if now >= s.alive.next {
		s.checkPeer(now)
	}
	if now >= s.trimming.next {
		s.trim(now)
	}
}

// Expecting reports whether something here waits for a packet from the peer.
func (s *Session) Expecting() bool {
	return s.state == calling || s.state == echoing || s.requests.open > 0 || s.end.giveUp != Never
}

// Stats counts messages. The owner adds the counters that only the link has.
func (s *Session) Stats() layer.Stats {
	st := s.stats
	st.Lost += s.lost()
	st.Overruns = s.cfg.Completions.Overruns()
	return st
}

// sendControl sends the packet in scratch, and reports whether the link had no
// room for it. All control packets are repeated or best effort, so any other
// failure is no different from loss.
func (s *Session) sendControl(to layer.Dest) (noRoom bool) {
	_, err := s.cfg.Link.Send(s.scratch, to, 0)
	return isAgain(err)
}

// sendHeader sends the peer a packet that has no body.
func (s *Session) sendHeader(t wire.Type, word uint64) {
	s.scratch = wire.Header{Type: t, ID: s.peerID, Word: word}.Append(s.scratch[:0])
	s.sendControl(s.peer)
}

// backoff doubles the pause between repeats, up to one that fits 32 of them in
// ConfirmTimeout: with a fifth of the packets lost each way, all 32 round trips
// fail once in 10^14 times.
func (s *Session) backoff(pause time.Duration) time.Duration {
	return max(time.Millisecond, min(max(2*pause, firstPause), s.cfg.ConfirmTimeout/32, idlePause))
}

// after adds a configured duration, which may be huge, to a time.
func after(now, d time.Duration) time.Duration { return now + min(d, Never-1-now) }

const (
	firstPause = 4 * time.Millisecond
	idlePause  = 250 * time.Millisecond
	// roomPause is the wait before another try at an acknowledgement that found no room.
	roomPause = 200 * time.Microsecond
)
