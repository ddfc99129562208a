//go:build linux

package carrier

import (
	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/connect"
)

// sendGate keeps a flow off the rings until the firewall has let it through. Its
// methods take paths that are Direct, and run under the queue's lock.
type sendGate interface {
	// admitted reports whether the flow may take the ring. Whoever makes a true
	// answer false closes sender.direct.
	admitted(path *connect.Path) bool
	// attempt counts a datagram that the socket carries for want of that. It
	// reports whether the kernel is to give evidence of its leaving.
	attempt(path *connect.Path) (witness bool)
}

// accept chooses the lane for one datagram. It returns 0 and no error if there is
// no room.
func (s *sender) accept(p []byte, to *Dest, flags Flags) (uint64, error) {
	peer, err := s.destination(to.Peer)
	if err != nil {
		return 0, err
	}
	path := s.lookUp(peer, to.Local.Unmap())
	o := batch.Options{ECN: to.ECN, More: flags&More != 0, Confirm: flags&TransmitComplete != 0}
	asSocket, oversize := flags&AsSocket != 0, len(p) > path.MaxPayload
	witness := false
	switch {
	case path.Err != nil:
		return 0, path.Err
	case oversize && !asSocket:
		return 0, errTooLong(len(p), path.MaxPayload)
	case path.NoCarrier:
		// A kernel socket would take it and say nothing.
		return s.q.Reject(peer, o, errLinkDown), nil
	case len(p) > onRing(path):
	case s.gate != nil && !s.gate.admitted(path):
		witness = s.gate.attempt(path)
	default:
		if seq, ok := s.acceptDirect(path, p, o, s.needsRing(flags)); ok {
			return seq, nil
		}
		// The ring has lost its socket with the link. Waiting for the next keeps the order.
		if flags&DontWait == 0 && s.rings[path.Interface].lease.TXExpected() {
			return 0, nil
		}
	}
	d := forSocket(path, p)
	d.Witness = witness
	if asSocket && (oversize || !o.More) {
		seq, err := s.q.Write(d, o)
		if err != nil {
			err = s.blameLink(err, path.Interface)
		}
		return seq, err
	}
	return s.q.Post(d, o), nil
}

// acceptDirect is accept for a datagram that may take the ring. It is not ok if the
// ring has no socket.
func (s *sender) acceptDirect(path *connect.Path, p []byte, o batch.Options, needsRing bool) (seq uint64, ok bool) {
	if s.runs.onSocket {
		switch s.laneAfterRun(path, len(p), needsRing) {
		case noLane:
			return 0, true
		case socketLane:
			seq = s.q.Post(forSocket(path, p), o)
			s.runs.filled = o.More && s.q.Posted() == 0
			return seq, true
		case ringLane:
		}
	}
	if needsRing {
		s.runs.size, s.runs.length = len(p), -1 // the next run begins after it
	}
	seq = s.put(path, p, o)
	return seq, seq != 0 || s.q.HasRing()
}

// forSocket addresses p for the kernel socket.
func forSocket(path *connect.Path, p []byte) batch.Datagram {
	return batch.Datagram{
		Data: p, Peer: path.Peer, Source: path.Source, Scope: path.Scope, Interface: path.Interface,
		Unresolved: path.Unresolved, NextHop: path.NextHop,
	}
}

// onRing is the longest payload that path takes on the ring, or less than 0.
func onRing(path *connect.Path) int {
	if path.Direct == 0 {
		return -1
	}
	return min(path.MaxPayload, path.Direct-path.HeaderLen())
}
