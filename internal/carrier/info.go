//go:build linux

package carrier

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/host"
)

func (s *selector) Info() Info {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last != nil {
		return *s.last
	}
	return s.info()
}

// info is worked out at each call, so that it is never behind what a send would find.
func (s *selector) info() Info {
	path := s.out.route(netip.AddrPort{})
	var first *Info
	for _, c := range append([]*candidate{s.home}, s.candidates...) {
		if c == nil || c.held == nil && (c == s.home || c.name == "") {
			continue
		}
		info := s.describe(c, &path)
		if info.XDP {
			return info
		}
		first = cmp.Or(first, &info)
	}
	if first != nil && (s.home == nil || s.home.held != nil || s.home.gone) {
		return *first
	}
	return s.describe(s.home, &path)
}

// describe says how the endpoint runs on c, which may be nil.
func (s *selector) describe(c *candidate, path *connect.Path) Info {
	var link *host.Link
	var info Info
	if c != nil {
		if link = s.b.host.Current(c.link); !link.Life.Ended.Load() {
			info.Interface = link.Name
		}
	}
	info.MaxPayload = s.payloadLimit(path, link)
	why := s.obstacle
	switch {
	case s.b.opts.KernelOnly:
		info.Reason = "Config.Path is PathKernel"
		return info
	case c != nil && !c.gone && (c.held != nil || c != s.home || why == nil) && s.bar(c) != nil:
		why = s.bar(c)
	case c != nil && c.held != nil:
		a := c.held
		_, peer := s.b.Addrs()
		if info.Reason = oneLine(cmp.Or(a.obstacle(s.b, s.out, path, s.deaf), s.wall.obstacle(peer.IsValid()))); info.Reason == "" {
			info.XDP, info.Native, info.ZeroCopy, info.Queues = true, a.lease.Native, a.lease.ZeroCopy, a.lease.Queues()
			info.Reason = oneLine(s.remarks(a))
		}
		return info
	case c != nil && (c != s.home || why == nil || c.lasting):
		why = c.failure
	}
	if info.Reason = "the fast path is being set up"; why != nil {
		info.Reason = oneLine(adviseOnDescriptors(why).Error())
	}
	return info
}

// remarks say why an attachment that works has less than the best mode.
func (s *selector) remarks(a *attachment) string {
	list := []string{s.wall.remark(s.b.opts.Obey), a.lease.Shortcoming()}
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
func (s *selector) Attachments() (list []Info) {
	s.mu.Lock()
	defer s.mu.Unlock()
	path := s.out.route(netip.AddrPort{})
	for _, c := range s.candidates {
		if c.held != nil && s.last == nil {
			list = append(list, s.describe(c, &path))
		}
	}
	return list
}

func (s *selector) AwaitChange(ctx context.Context, differs func() bool) error {
	for {
		ofHost, own, over := s.b.host.Invalidated.Next(), s.changed.Next(), s.life.Err() != nil
		switch {
		case differs():
			return nil
		case over:
			return s.ending()
		}
		select {
		case <-ofHost:
		case <-own:
		case <-s.life.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *selector) PayloadLimit(to netip.AddrPort) int {
	path := s.out.route(to)
	if path.Err == nil {
		return path.MaxPayload
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.last != nil:
		return s.last.MaxPayload
	case s.home == nil:
		return s.payloadLimit(&path, nil)
	}
	return s.payloadLimit(&path, s.b.host.Current(s.home.link))
}

// payloadLimit is the path's, or where there is no route the link's, which may be nil.
func (s *selector) payloadLimit(path *connect.Path, link *host.Link) int {
	if path.Err == nil {
		return path.MaxPayload
	}
	mtu4, mtu6 := 65535, 65535
	if link != nil {
		mtu4, mtu6 = min(link.MTU, mtu4), min(link.MTU6, mtu6)
	}
	if local, _ := s.b.Addrs(); local.Addr().Is4() {
		return mtu4 - 28
	}
	return mtu6 - 48
}
