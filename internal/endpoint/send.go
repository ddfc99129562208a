package endpoint

import (
	"fmt"
	"net/netip"
	"os"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// usual are the flags that a shortcut takes.
const usual = layer.More | layer.DontWait | layer.AsSocket | coalesced

// coalesced marks a write to which coalesce has given More.
const coalesced layer.Flags = 1 << 61

// coalesce lets a write wait while datagrams that were read ahead do: each is about to
// be read, and answered. The write after the last of them flushes, as does a read that waits.
func (s *sender) coalesce(flags layer.Flags) layer.Flags {
	if flags&layer.AsSocket != 0 && s.ahead != nil && s.ahead.Load() != nil {
		return flags | layer.More | coalesced
	}
	return flags
}

func (s *sender) Send(p []byte, flags layer.Flags) (seq uint64, err error) {
	flags = s.coalesce(flags)
	s.q.Lock()
	if len(p) < s.shortcut.send && flags&^usual == 0 && !s.writeBy.Passed() && s.path.Current() &&
		(flags&layer.AsSocket == 0 || s.icmp.pending.Load() == 0) {
		seq, err = s.q.Put(s.path, p, options(flags, 0))
	}
	if seq == 0 {
		seq, err = s.finish(p, &layer.Dest{}, flags, err)
	}
	s.q.Unlock()
	return seq, err
}

func (s *sender) SendTo(p []byte, to layer.Dest, flags layer.Flags) (uint64, error) {
	if to.Context == 0 && to.Control == nil {
		return s.Reply(p, to.Peer, flags, to.Local, to.ECN)
	}
	s.q.Lock()
	defer s.q.Unlock()
	return s.send(p, &to, flags)
}

// Replier gives out the sender itself, as a call through Conn would copy the arguments again.
func (s *sender) Replier() layer.Replier { return s }

// Reply implements layer.Replier. Without a peer, no ICMP error is ever pending.
func (s *sender) Reply(p []byte, peer netip.AddrPort, flags layer.Flags, local netip.Addr, ecn uint8) (seq uint64, err error) {
	flags = s.coalesce(flags)
	s.q.Lock()
	if len(p) < s.shortcut.reply && flags&^usual == 0 && !s.writeBy.Passed() && peer.Port() != 0 &&
		(s.path.Current() && s.path.Aim(peer, local) || s.changePath(peer, local, len(p))) {
		seq, err = s.q.Put(s.path, p, options(flags, ecn))
	}
	if seq == 0 {
		seq, err = s.finish(p, &layer.Dest{Peer: peer, Local: local, ECN: ecn}, flags, err)
	}
	s.q.Unlock()
	return seq, err
}

// changePath is lookUp for addresses that need no correction. It reports whether the
// new path's shortcut takes a reply of that size.
func (s *sender) changePath(peer netip.AddrPort, local netip.Addr, size int) bool {
	if addr := peer.Addr(); addr.Is4In6() || addr.IsUnspecified() || local.Is4In6() || !s.socket.Carries(addr) {
		return false
	}
	s.lastPeer = peer
	return s.lookUp(peer, local).Current() && size < s.shortcut.reply
}

func options(flags layer.Flags, ecn uint8) batch.Options {
	o := batch.Options{ECN: ecn, More: flags&layer.More != 0}
	if flags <= layer.More { // which spares the usual send a twentieth of its time
		return o
	}
	if flags&layer.AsSocket != 0 {
		o.Manner |= batch.Now
	}
	if flags&layer.DontWait != 0 {
		o.Manner |= batch.NoWait
	}
	if flags&coalesced != 0 { // as a run, replies would cost the peer its rings
		o.Manner |= batch.NoRun
	}
	return o
}

// finish follows a shortcut that has not accepted p. refusal is the socket's, or nil.
func (s *sender) finish(p []byte, to *layer.Dest, flags layer.Flags, refusal error) (uint64, error) {
	if refusal != nil {
		return 0, s.blameLink(refusal, s.path.Interface)
	}
	return s.send(p, to, flags)
}

func (s *sender) Flush() {
	if s.q.Pending() {
		s.q.Lock()
		s.router.Outages(s.withdraw)
		s.q.Flush()
		s.q.Unlock()
	}
}

// send accepts p, waiting for room if it may. Whenever it fails it flushes.
func (s *sender) send(p []byte, to *layer.Dest, flags layer.Flags) (seq uint64, err error) {
	reserve := flags&layer.TransmitComplete != 0 && s.opts.Report == nil
	wait := backOff{s: s}
	defer wait.end()
	for ; ; wait.pause() {
		if err = s.sendable(flags); err != nil {
			break
		}
		if reserve && !s.cq.Reserve() {
			err = cq.ErrFull
			break
		}
		s.noteContext(to.Context)
		seq, err = s.accept(p, to, flags)
		s.keepContext(to.Context, seq)
		if seq != 0 {
			return seq, nil
		}
		if reserve {
			s.cq.Cancel()
		}
		if err == nil && flags&layer.DontWait != 0 {
			err = s.noRoom(len(p), to.Local)
		}
		if err != nil {
			break
		}
	}
	s.q.Flush()
	return 0, err
}

// noRoom is the error of a datagram for lastPeer that may not wait. One that no room
// would help is refused for good, as the kernel refuses it.
func (s *sender) noRoom(size int, local netip.Addr) error {
	if s.opts.DontFragment {
		if path := s.lookUp(s.lastPeer, local.Unmap()); path.Err == nil && size > path.MaxPayload {
			return errTooLong(size, path.MaxPayload)
		}
	}
	return cq.ErrAgain
}

func (s *sender) sendable(flags layer.Flags) error {
	switch {
	case s.refusal != nil:
		return s.refusal
	case s.writeBy.Passed():
		return os.ErrDeadlineExceeded
	case flags&layer.AsSocket != 0:
		return s.icmp.take()
	}
	return nil
}

// accept gives the queue one datagram. It returns 0 and no error if there is no room.
func (s *sender) accept(p []byte, to *layer.Dest, flags layer.Flags) (uint64, error) {
	peer, err := s.destination(to.Peer)
	if err != nil {
		return 0, err
	}
	s.lastPeer = peer
	if to.Control != nil {
		return s.acceptControlled(p, peer, to.Control, flags)
	}
	local := to.Local.Unmap()
	if !s.routed && flags&^layer.DontWait == layer.AsSocket && needsNoRoute(peer.Addr(), local) {
		return s.write(&batch.Datagram{Data: p, Peer: peer, Source: local, ECN: to.ECN})
	}
	s.routed = s.routed || flags&layer.AsSocket == 0
	path := s.lookUp(peer, local)
	o := options(flags, to.ECN)
	o.Confirm = flags&layer.TransmitComplete != 0
	// A layer that has Report asks for every completion, and marks those that its user did.
	if flags&layer.KeepOnRing != 0 || o.Confirm && s.opts.Report == nil {
		o.Manner |= batch.Exact
	}
	switch {
	case path.Err != nil:
		return 0, path.Err
	case len(p) > path.MaxPayload && flags&layer.AsSocket == 0:
		return 0, errTooLong(len(p), path.MaxPayload)
	case path.NoCarrier: // a socket would take it and say nothing
		return s.q.Reject(peer, o, errLinkDown), nil
	}
	seq, err := s.q.Put(path, p, o)
	if err != nil {
		err = s.blameLink(err, path.Interface)
	}
	return seq, err
}

var limitedBroadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// needsNoRoute reports whether a socket can be given these addresses as they are. The
// others need an interface, or a source that the router corrects. local may be zero.
func needsNoRoute(peer, local netip.Addr) bool {
	plain := func(a netip.Addr) bool {
		return a.Zone() == "" && !a.IsMulticast() && !linkLocal(a) && a != limitedBroadcast && !a.IsUnspecified()
	}
	return plain(peer) && (!local.IsValid() || plain(local) && local.Is4() == peer.Is4())
}

// write is a socket's write. Only after a refusal does it ask the router, which knows
// the remedy, and that a reply to a broadcast cannot have that address as its source.
func (s *sender) write(d *batch.Datagram) (uint64, error) {
	seq, err := s.q.Write(d, false)
	if _, own := err.(*os.SyscallError); !own { //nolint:errorlint // an ICMP error is a bare errno
		return seq, err
	}
	switch path := s.lookUp(d.Peer, d.Source); {
	case path.Err != nil:
		return 0, path.Err
	case d.Source.IsValid() && !path.Source.IsValid() && d.Source != s.bound():
		d.Source = netip.Addr{}
		return s.q.Write(d, false)
	default:
		return 0, s.blameLink(err, path.Interface)
	}
}

func (s *sender) bound() netip.Addr {
	local, _ := s.Addrs()
	return local.Addr()
}

// usable returns the path for a batch, or nil if each datagram has to take send's way.
func (s *sender) usable(to *layer.Dest, flags layer.Flags) *connect.Path {
	if flags&^(layer.More|layer.DontWait) != 0 || s.sendable(0) != nil {
		return nil
	}
	if s.shortcut.send > 0 && *to == (layer.Dest{}) && s.path.Current() {
		return s.path
	}
	peer, err := s.destination(to.Peer)
	if err != nil {
		return nil
	}
	s.lastPeer = peer
	if path := s.lookUp(peer, to.Local.Unmap()); path.Err == nil && !path.NoCarrier {
		return path
	}
	return nil
}

// drain waits until all that was accepted has left or failed, or until giveUp says
// otherwise. The queue's lock is held.
func (s *sender) drain(giveUp func() error) error {
	before := s.q.Stats()
	wait := backOff{s: s}
	defer wait.end()
	for ; ; wait.pause() {
		s.router.Outages(s.withdraw)
		if s.q.Drained() {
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
