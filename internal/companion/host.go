//go:build linux

package companion

import (
	"context"
	"net/netip"
	"strconv"
	"time"

	"github.com/xdpfab/xdpfab/internal/host"
)

// hostPatience bounds the wait for a namespace's tables, in a call that has no context.
// They take a millisecond, unless somebody holds the RTNL lock.
const hostPatience = time.Second

// Host returns that of the socket's namespace, which stays open until Close. The first
// call in a namespace waits for the kernel's tables.
func (s *Socket) Host(ctx context.Context) (*host.Host, error) {
	if s.host.Load() == nil {
		if err := s.openHost(ctx); err != nil {
			return nil, err
		}
	}
	h := s.host.Load()
	if err := h.Wait(ctx); err != nil {
		return nil, err
	}
	return h, nil
}

func (s *Socket) openHost(ctx context.Context) error {
	keep := func(h *host.Host, err error) error {
		if err == nil && !s.host.CompareAndSwap(nil, h) {
			h.Close()
		}
		return err
	}
	if s.Socket == nil { // this thread is about to make it
		return keep(host.Open(ctx))
	}
	return s.Control(func(fd int) error { return keep(host.OfSocket(fd)) })
}

// HostSoon is Host within hostPatience.
func (s *Socket) HostSoon() (*host.Host, error) {
	if h := s.OpenHost(); h != nil {
		return h, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), hostPatience)
	defer cancel()
	return s.Host(ctx)
}

// OpenHost returns the Host if it is ready, and otherwise nil.
func (s *Socket) OpenHost() *host.Host {
	if h := s.host.Load(); h != nil && h.Loaded() && h.Wait(context.Background()) == nil {
		return h
	}
	return nil
}

// scope returns the index of the interface with that name, or else of Options.Interface.
func (s *Socket) scope(name string) (int, error) {
	if name == "" {
		return s.namedIndex(), nil
	}
	h, err := s.HostSoon()
	if err != nil {
		if index, notNumber := strconv.Atoi(name); notNumber == nil {
			return index, nil
		}
		return 0, err
	}
	link, err := h.LinkByName(name)
	if err != nil {
		return 0, err
	}
	return link.Index, nil
}

func linkLocal(addr netip.Addr) bool { return addr.Is6() && addr.IsLinkLocalUnicast() }

// Zone gives a link-local address the name of an interface, or failing that its index.
func (s *Socket) Zone(addr netip.Addr, index int) netip.Addr {
	if !linkLocal(addr) || index == 0 {
		return addr
	}
	h, err := s.HostSoon()
	if err != nil {
		return addr.WithZone(strconv.Itoa(index))
	}
	return addr.WithZone(h.LinkName(index))
}
