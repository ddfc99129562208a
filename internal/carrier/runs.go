//go:build linux

package carrier

import (
	"net/netip"
	"time"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/connect"
)

// In copy mode the kernel builds a packet for each frame of the ring, and only one for
// a whole GSO send. So a run, equal-sized datagrams to one peer, takes the socket.
//
// The lanes must not overtake each other. A run leaves the ring only when the ring is
// ahead of it. The ring bypasses the qdisc, so what follows a run takes the socket too,
// until the host has let go of all that the socket sent.
const (
	// minRun is the length from which GSO wins, whatever the receiver.
	minRun = 8
	// minSegments is that length for a caller that asks for GSO itself. Its peers are
	// mostly kernel sockets, which gain sooner.
	minSegments = 3
	// runPatience is how long a datagram that asked for a completion waits for the ring
	// behind a run. Then it follows the run through the socket.
	runPatience = time.Second
)

// runs is the sender's state of them.
type runs struct {
	size, length int // of the latest datagrams on the ring that had one size and More

	onSocket bool           // the host may still hold one, so sender.direct is closed
	peer     netip.AddrPort // of that one, while more may join it
	filled   bool           // its batch left for being full, not for a flush
	trailing bool           // others have followed it through the socket
	waiting  time.Duration  // since when a datagram has waited for it, or 0
}

// completes counts a datagram for the ring, and reports whether it may make a run.
func (r *runs) completes(size int, more bool) bool {
	if size != r.size {
		r.size, r.length = size, 0
	}
	r.length++
	complete := r.length == minRun
	if complete || !more {
		r.length = 0
	}
	return complete
}

// needsRing reports whether a datagram asked for the ring's exact outcome. A layer that
// has Options.Report asks for every completion, and says which of them its user did.
func (s *sender) needsRing(flags Flags) bool {
	return flags&KeepOnRing != 0 || flags&TransmitComplete != 0 && s.b.opts.Report == nil
}

// put is Queue.Put that looks out for runs. The gate has admitted path.
func (s *sender) put(path *connect.Path, p []byte, o batch.Options) uint64 {
	if s.runsAllowed && s.runs.completes(len(p), o.More) {
		return s.putRun(path, p, o)
	}
	return s.q.Put(path, p, o)
}

func (s *sender) putRun(path *connect.Path, p []byte, o batch.Options) uint64 {
	more := o.More
	o.More = true
	seq := s.q.Put(path, p, o)
	switch n := s.q.RunLength(path, minRun, s.b.opts.Report != nil); {
	case seq == 0:
		return 0
	case n < minRun: // a flush came between, or they are for several peers
		if more {
			s.runs.length = n
		}
	case s.gains(path, len(p)):
		d := forSocket(path, nil)
		if d.ECN = o.ECN; s.q.Recall(path, d, minRun, s.severalQueues(path)) {
			s.noteRun(path, len(p))
		}
	}
	if !more {
		s.q.Flush()
	}
	return seq
}

// gains reports whether GSO is better than path's ring for a run of this size. The
// socket would give this host a copy of what goes to a group, which the ring does not.
// And while it waits for some next hop, nothing would tell when the run has left.
func (s *sender) gains(path *connect.Path, size int) bool {
	ring, ok := s.rings[path.Interface]
	return ok && !ring.lease.ZeroCopy && size > 0 && !path.Peer.Addr().IsMulticast() &&
		s.b.socket.TakesGSO(path.Interface, size) && !s.b.socket.AwaitsNextHop()
}

func (s *sender) severalQueues(path *connect.Path) bool {
	return len(s.rings[path.Interface].lease.RX()) > 1
}

func (s *sender) noteRun(path *connect.Path, size int) {
	s.runs, s.direct = runs{size: size, onSocket: true, peer: path.Peer, waiting: s.runs.waiting}, noShortcut
}

// lane is the way for one datagram.
type lane int

const (
	ringLane lane = iota
	socketLane
	noLane // yet
)

// laneAfterRun chooses the lane for a datagram that could take the ring, while a run may
// still be on its way out.
func (s *sender) laneAfterRun(path *connect.Path, size int, confirm bool) lane {
	r, posted := &s.runs, s.q.Posted() > 0
	filled := r.filled
	r.filled = false
	switch {
	case confirm:
	case s.runsAllowed && path.Peer == r.peer && (size == r.size && filled || size <= r.size && posted):
		if size < r.size { // a GSO send may end in a shorter one
			r.peer = netip.AddrPort{}
		}
		return socketLane
	case r.trailing && posted:
		return socketLane
	}
	if r.peer = (netip.AddrPort{}); posted {
		s.q.Flush()
	}
	if s.q.Posted() == 0 && !s.b.socket.Holding() {
		*r = runs{}
		return ringLane
	}
	if confirm && r.waiting == 0 {
		r.waiting = now()
	}
	if r.trailing = true; confirm && now()-r.waiting < runPatience && !s.b.socket.AwaitsNextHop() {
		return noLane
	}
	return socketLane
}

// runLength counts the datagrams that begin ps and have one size, up to limit.
func runLength(ps [][]byte, limit int) int {
	n := 1
	for n < min(len(ps), limit) && len(ps[n]) == len(ps[0]) {
		n++
	}
	return n
}

// beforeRun cuts ps short of its first run, or of where it has stopped looking for one.
func beforeRun(ps [][]byte) [][]byte {
	const farEnough = 64
	at := 0
	for at < min(len(ps), farEnough) {
		n := runLength(ps[at:], minRun)
		if n == minRun {
			break
		}
		at += n
	}
	return ps[:at]
}

// sendRun is the short way to the kernel socket, without a copy, for the run that begins
// ps. It returns how many it accepted, and leaves every other case to send. Of datagrams
// that could take the ring, it takes no fewer than least.
func (s *sender) sendRun(ps [][]byte, to *Dest, flags Flags, least int) int {
	if len(ps) < 2 || len(ps[0]) != len(ps[1]) || s.q.Posted() > 0 || flags&^(More|DontWait) != 0 || s.sendable(flags) != nil {
		return 0
	}
	peer, err := s.destination(to.Peer)
	if err != nil {
		return 0
	}
	path, size := s.lookUp(peer, to.Local.Unmap()), len(ps[0])
	if path.Err != nil || path.NoCarrier || path.Unresolved || size > path.MaxPayload {
		return 0
	}
	d := forSocket(path, nil)
	if d.ECN = to.ECN; size > onRing(path) {
		return s.q.WriteRun(d, ps, flags&More != 0)
	}
	if !s.runsAllowed || runLength(ps, least) < least {
		return 0
	}
	return s.sendRunPastRing(path, d, ps, flags&More != 0)
}

// sendRunPastRing is sendRun for datagrams that could take path's ring.
func (s *sender) sendRunPastRing(path *connect.Path, d batch.Datagram, ps [][]byte, more bool) int {
	size := len(ps[0])
	if !s.gains(path, size) || s.gate != nil && !s.gate.admitted(path) || !s.q.RingAhead(path, s.severalQueues(path)) {
		return 0
	}
	// What follows the run goes back to the ring, and so cannot share its system call.
	n := runLength(ps, maxRun)
	if n < len(ps) && len(ps[n]) > 0 && len(ps[n]) < size {
		n++
	}
	more = more && n == len(ps)
	if n = s.q.WriteRun(d, ps[:n], more); n > 0 || more {
		s.noteRun(path, size)
		s.runs.filled = n == 0 // so that send posts it, for others to join
	}
	return n
}

// maxRun is the most segments that any kernel takes in a GSO send.
const maxRun = 128

// SendSegments implements Segmenter.
func (s *sender) SendSegments(p []byte, size int, to Dest) (sent int) {
	if s.icmp.pending.Load() != nil {
		return 0
	}
	s.q.Lock()
	defer s.q.Unlock()
	for least := minSegments; len(p)-sent > size; least = 2 {
		ps := s.segments[:0]
		for rest := p[sent:]; len(rest) > 0 && len(ps) < maxRun; rest = rest[min(size, len(rest)):] {
			ps = append(ps, rest[:min(size, len(rest))])
		}
		n := s.sendRun(ps, &to, 0, least)
		clear(ps)
		if s.segments = ps; n == 0 {
			break
		}
		sent = min(len(p), sent+n*size)
	}
	return sent
}
