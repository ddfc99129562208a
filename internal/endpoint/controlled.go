package endpoint

import (
	"net/netip"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// Describer is a Feed that knows more of a datagram than its Message says.
type Describer interface {
	// Describe returns the control messages of the i-th message of the last Read, or nil.
	// They are valid until the next call or Done.
	Describe(i int) []byte
}

// Describe is Describer's for the i-th message of the loan.
func (s *Source) Describe(i int) []byte { return s.describe(s.from + i) }

// ControlRouter is the Router of a socket that takes layer.Dest.Control.
type ControlRouter interface {
	// LookupControlled is Lookup for a datagram with these control messages.
	LookupControlled(peer netip.AddrPort, c *cmsg.Control) *connect.Path
}

// Interface returns the index of the one that a datagram would leave by, or 0.
func (s *sender) Interface(to netip.AddrPort, local netip.Addr) int {
	s.q.Lock()
	defer s.q.Unlock()
	peer, err := s.destination(to)
	if err != nil {
		return 0
	}
	if path := s.lookUp(peer, local.Unmap()); path.Err == nil {
		return path.Interface
	}
	return 0
}

// acceptControlled is accept for a datagram that has control messages. It is never queued
// for the socket, and never part of a run. What the rings cannot send, the kernel judges.
func (s *sender) acceptControlled(p []byte, peer netip.AddrPort, c *cmsg.Control, flags layer.Flags) (uint64, error) {
	router, ok := s.router.(ControlRouter)
	if !ok || !s.routed && needsNoRoute(peer.Addr(), netip.Addr{}) {
		return s.q.Write(&batch.Datagram{Data: p, Peer: peer, Control: c.Raw}, false)
	}
	path := router.LookupControlled(peer, c)
	s.router.Outages(s.withdraw)
	if path.Err != nil || path.Direct == 0 || !c.FitsHeader(peer.Addr()) {
		return s.q.Write(&batch.Datagram{Data: p, Peer: peer, Scope: path.Scope, Control: c.Raw}, false)
	}
	o := options(flags&^layer.More, 0)
	o.Manner |= batch.Exact
	path.Control = c.Raw
	defer func() { path.Control = nil }()
	return s.q.Put(path, p, o)
}
