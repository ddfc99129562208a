package host

import (
	"net/netip"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/notify"
)

// Addresses are the host's own that are ready for use, as they were at one
// moment. Nobody may change them.
type Addresses struct {
	// Links has the interfaces of each address.
	Links  map[netip.Addr][]int
	routed map[netip.Addr][]int // see localRoutes
	watch  notify.Watch
}

// Has reports whether the host has addr, and it is one that can be heard on link.
func (a *Addresses) Has(addr netip.Addr, link int) bool { return serves(a.Links[addr], addr, link) }

// Reaches reports whether the host is sure to take a datagram for addr that arrives
// on link. An address is not enough: the kernel goes by its route.
func (a *Addresses) Reaches(addr netip.Addr, link int) bool {
	return a.Has(addr, link) && serves(a.routed[addr], addr, link)
}

// serves reports whether addr counts on link, given the interfaces that have it.
func serves(owners []int, addr netip.Addr, link int) bool {
	for _, owner := range owners {
		if owner == link || addr.Is4() || !addr.IsLinkLocalUnicast() {
			return !addr.IsLoopback()
		}
	}
	return false
}

type addressCache struct {
	version atomic.Uint64 // grows with each event that may change them
	mu      sync.Mutex
	last    *Addresses
}

// Addresses returns the same pointer for as long as they stay the same. After a
// change it waits for the kernel, which is asked once for all callers.
func (h *Host) Addresses() (*Addresses, error) {
	c := &h.addrs
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last != nil && c.last.watch.Holds() {
		return c.last, nil
	}
	own := &Addresses{Links: map[netip.Addr][]int{}, watch: notify.NewWatch(&c.version)}
	messages, err := h.dump(unix.RTM_GETADDR, unix.SizeofIfAddrmsg)
	if err != nil {
		return nil, err
	}
	if own.routed, err = h.localRoutes(); err != nil {
		return nil, err
	}
	for _, m := range messages {
		// IFA_ADDRESS is the far side's where there are both.
		ip := attribute(m[unix.SizeofIfAddrmsg:], unix.IFA_LOCAL)
		if ip == nil {
			ip = attribute(m[unix.SizeofIfAddrmsg:], unix.IFA_ADDRESS)
		}
		if addr := toAddr(ip); addr.IsValid() && m[2]&unix.IFA_F_TENTATIVE == 0 {
			own.Links[addr] = append(own.Links[addr], int(native.Uint32(m[4:])))
		}
	}
	c.last = own
	return own, nil
}
