//go:build linux

package carrier

import (
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/cq"
)

// Nothing signals that a TX ring has room again, as its socket must not be
// polled. So a blocked sender tries without pause for a while, then at intervals.
const (
	eagerWait  = 200 * time.Microsecond
	retryPause = 500 * time.Microsecond
)

func (s *sender) Send(p []byte, flags Flags) (seq uint64, err error) {
	s.q.Lock()
	if s.fitsRing(p, flags) {
		if o := (batch.Options{More: flags&More != 0}); s.runsAllowed {
			seq = s.put(s.path, p, o)
		} else {
			seq = s.q.Put(s.path, p, o)
		}
	}
	if seq == 0 {
		seq, err = s.send(p, &Dest{}, flags)
	}
	s.q.Unlock()
	return seq, err
}

// fitsRing reports that p can go to the connected peer's ring with no further check.
func (s *sender) fitsRing(p []byte, flags Flags) bool {
	return len(p) <= s.direct.send && flags&^(More|DontWait) == 0 && !s.writeBy.Passed() && s.path.Current()
}

func (s *sender) SendTo(p []byte, to Dest, flags Flags) (uint64, error) {
	return s.Reply(p, to.Peer, flags, to.Local, to.ECN)
}

// replier gives out the sender itself, as a call through Conn would copy the arguments again.
func (s *sender) replier() Replier { return s }

// Reply implements Replier.
func (s *sender) Reply(p []byte, peer netip.AddrPort, flags Flags, local netip.Addr, ecn uint8) (seq uint64, err error) {
	s.q.Lock()
	if len(p) <= s.direct.reply && flags&^(More|DontWait|AsSocket) == 0 && !s.writeBy.Passed() && peer.Port() != 0 &&
		(s.path.Current() && s.path.Aim(peer, local) || s.changePath(peer, local, len(p))) && (s.gate == nil || s.gate.admitted(s.path)) {
		// Without a peer, no ICMP error is pending.
		if o := (batch.Options{ECN: ecn, More: flags&More != 0}); s.runsAllowed {
			seq = s.put(s.path, p, o)
		} else {
			seq = s.q.Put(s.path, p, o)
		}
	}
	if seq == 0 {
		seq, err = s.send(p, &Dest{peer, local, ecn}, flags)
	}
	s.q.Unlock()
	return seq, err
}

// changePath is lookUp for addresses that need no correction. It reports whether the
// new path's shortcut takes a reply of that size.
func (s *sender) changePath(peer netip.AddrPort, local netip.Addr, size int) bool {
	if addr := peer.Addr(); !s.b.socket.Carries(addr) || addr.Is4In6() || addr.IsUnspecified() || local.Is4In6() {
		return false
	}
	s.lookUp(peer, local)
	return size <= s.direct.reply
}

func (s *sender) SendBatch(ps [][]byte, flags Flags) (n int, last uint64, err error) {
	s.q.Lock()
	defer s.q.Unlock()
	for least := minRun; n < len(ps); {
		rest, fits := ps[n:], s.fitsRing(ps[n], flags)
		if fits && s.runsAllowed {
			rest = beforeRun(rest)
		}
		if !fits || len(rest) == 0 {
			if k := s.sendRun(ps[n:], &Dest{}, flags, least); k > 0 {
				// The rest of a run that is too long for one send may be short.
				if n, last, least = n+k, s.q.Stats().Accepted, minRun; n < len(ps) && len(ps[n]) == len(ps[n-1]) {
					least = 2
				}
				continue
			}
			rest = ps[n:]
		}
		if least = minRun; fits && s.fitsRing(ps[n], flags) {
			if put := s.q.PutMore(s.path, rest, s.direct.send); put > 0 {
				n, last = n+put, s.q.Stats().Accepted
				continue
			}
		}
		f := flags
		if n < len(ps)-1 {
			f |= More
		}
		seq, err := s.send(ps[n], &Dest{}, f)
		if err != nil {
			return n, last, err
		}
		n, last = n+1, seq
	}
	if flags&More == 0 && s.q.Pending() {
		s.q.Flush()
	}
	return n, last, nil
}

func (s *sender) Flush() {
	if s.q.Pending() {
		s.q.Lock()
		s.noteOutages()
		s.q.Flush()
		s.q.Unlock()
	}
}

// send accepts p, waiting for room if it may. Whenever it fails it flushes.
func (s *sender) send(p []byte, to *Dest, flags Flags) (seq uint64, err error) {
	reserve := flags&TransmitComplete != 0 && s.b.opts.Report == nil
	for wait := (waiter{}); ; wait.pause(s.q) {
		if err = s.sendable(flags); err != nil {
			break
		}
		if reserve && !s.cq.Reserve() {
			err = cq.ErrFull
			break
		}
		if seq, err = s.accept(p, to, flags); seq != 0 {
			return seq, nil
		}
		if reserve {
			s.cq.Cancel()
		}
		if err == nil && flags&DontWait != 0 {
			err = cq.ErrAgain
		}
		if err != nil {
			break
		}
	}
	s.q.Flush()
	return 0, err
}

func (s *sender) sendable(flags Flags) error {
	switch {
	case s.refusal != nil:
		return s.refusal
	case s.writeBy.Passed():
		return os.ErrDeadlineExceeded
	case flags&AsSocket != 0:
		return s.icmp.take()
	}
	return nil
}

// drain waits until all that was accepted has left or failed, or until giveUp says
// otherwise. The queue's lock is held.
func (s *sender) drain(giveUp func() error) error {
	before := s.q.Stats()
	for wait := (waiter{}); ; wait.pause(s.q) {
		if s.noteOutages(); s.q.Drained() {
			break
		}
		if err := giveUp(); err != nil {
			return err
		}
	}
	after := s.q.Stats()
	if n := after.Failed + after.Unconfirmed - before.Failed - before.Unconfirmed; n > 0 {
		return fmt.Errorf("%d queued datagrams failed, as their completions say: %w", n, s.lastFailure)
	}
	if after.Stalls != before.Stalls {
		return fmt.Errorf("datagrams that count as transmitted have not left: %w", s.q.LastError())
	}
	return nil
}

// origin turns the monotonic clock into one word.
var origin = time.Now()

func now() time.Duration { return time.Since(origin) }

// waiter paces a caller that waits on the send queue.
type waiter struct{ since time.Duration }

// pause gives up the lock for a moment.
func (w *waiter) pause(q *batch.Queue) {
	q.Unlock()
	if w.since == 0 {
		w.since = now()
	} else if now()-w.since > eagerWait {
		time.Sleep(retryPause)
	}
	q.Lock()
}
