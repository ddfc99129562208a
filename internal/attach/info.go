//go:build linux

package attach

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/xdpfab/xdpfab/internal/endpoint"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// Info is worked out at each call, so that it is never behind what a send would find.
func (s *supervisor) Info() layer.Info {
	var own *host.Addresses
	h, unread := s.socket.HostSoon()
	if a := s.socket.Where(); unread == nil && !a.Peer.IsValid() && !a.Local.Addr().IsUnspecified() && s.shift.Load() == nil && !s.core.Closing() {
		own, _ = h.Addresses() // without them it finds no interface
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.last != nil:
		return *s.last
	case unread != nil:
		return s.hostless(adviseOnDescriptors(unread))
	}
	if own != nil && s.shift.Load() == nil { // so that closing does not change the answer
		s.own = own
	}
	return s.info(cmp.Or(own, s.own))
}

// lastInfo reads nothing of the host that has not been needed so far.
func (s *supervisor) lastInfo() layer.Info {
	if s.socket.OpenHost() == nil {
		return s.hostless(errQuiet)
	}
	return s.info(s.own)
}

func (s *supervisor) hostless(why error) layer.Info {
	if s.opts.KernelOnly {
		why = errKernelOnly
	}
	a, mtu := s.socket.Where(), 0
	if why != errQuiet { //nolint:errorlint // it spares Close two system calls
		mtu = s.socket.PathMTU()
	}
	return layer.Info{Reason: oneLine(why.Error()), MaxPayload: endpoint.GuessPath(cmp.Or(a.Peer, a.Local), netip.Addr{}, mtu).MaxPayload}
}

// info describes the slot in the best state. Of equals it prefers the home.
func (s *supervisor) info(own *host.Addresses) layer.Info {
	s.recent.update(s.core)
	best, v := s.judgeHome(own)
	homeless := best == nil || best.link.Life.Ended.Load()
	for _, sl := range s.slots {
		if sl.bond != nil || best != nil && sl == best.head() || !homeless && s.heldBy(sl) == nil {
			continue
		}
		carrier, other := s.judgeBest(sl, sl == s.home)
		if other.state == carrying && v.state < carrying || other.state > v.state && (homeless || v.state >= barred) ||
			best == nil && other.state != waiting && (sl.name != "" || !sl.busyAt.IsZero()) {
			best, v = carrier, other
		}
	}
	return s.describe(best, v)
}

// describe says how the endpoint runs on a slot, which may be nil.
func (s *supervisor) describe(sl *slot, v verdict) layer.Info {
	var link *host.Link
	var info layer.Info
	if sl != nil {
		link = s.socket.OpenHost().Current(sl.link)
	}
	if link != nil && !link.Life.Ended.Load() {
		info.Interface = link.Name
	}
	info.MaxPayload = s.payloadLimit(netip.AddrPort{}, link)
	if v.state != carrying {
		info.Reason = oneLine(adviseOnDescriptors(v.why).Error())
		return info
	}
	lease := sl.held.lease
	info.XDP, info.Queues = true, lease.Queues()
	info.Native, info.ZeroCopy = lease.Native, lease.ZeroCopy
	info.Reason = oneLine(s.remarks(sl))
	return info
}

// remarks say why an attachment that works has less than the best mode.
func (s *supervisor) remarks(sl *slot) string {
	a, wall := sl.held, s.wallFacts()
	list := []string{s.recent.remark(wall.gated), wall.remark(s.opts.Obey), s.memberRemark(sl), a.lease.Shortcoming()}
	if a.lease.Queues() == 0 {
		list = append(list, "the port has more endpoints than the interface has queues, and this one gets none: see `ethtool -L`")
	}
	return strings.Join(slices.DeleteFunc(list, func(text string) bool { return text == "" }), "; ")
}

func oneLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

// Attachments describes each interface on which the endpoint has rings.
func (s *supervisor) Attachments() (list []layer.Info) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sl := range s.slots {
		if sl.bond == nil && s.heldBy(sl) != nil && s.last == nil {
			list = append(list, s.describe(s.judgeBest(sl, sl == s.home)))
		}
	}
	return list
}

func (s *supervisor) AwaitChange(ctx context.Context, differs func() bool) error {
	for {
		var ofHost <-chan struct{}
		if h, err := s.socket.HostSoon(); err == nil {
			ofHost = h.Invalidated.Next()
		}
		own := s.changed.Next()
		s.mu.Lock()
		over := s.last != nil
		s.mu.Unlock()
		switch {
		case differs():
			return nil
		case over:
			return net.ErrClosed
		}
		select {
		case <-ofHost:
		case <-own:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *supervisor) PayloadLimit(to netip.AddrPort) int {
	if path := s.core.Route(to); path.Err == nil {
		return path.MaxPayload
	}
	return s.Info().MaxPayload
}

// payloadLimit is the path's, or where there is no route the link's, which may be nil.
func (s *supervisor) payloadLimit(to netip.AddrPort, link *host.Link) int {
	if path := s.core.Route(to); path.Err == nil {
		return path.MaxPayload
	}
	local := s.socket.Where().Local.Addr()
	switch {
	case link == nil:
		return endpoint.MaxPayload(local, 65535)
	case local.Is4():
		return endpoint.MaxPayload(local, link.MTU)
	}
	return endpoint.MaxPayload(local, min(link.MTU6, 65535))
}
