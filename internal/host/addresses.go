package host

import (
	"net/netip"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Addresses are the host's own that are ready for use, as they were at one
// moment. Nobody may change them.
type Addresses struct {
	// Links has the interfaces of each address.
	Links map[netip.Addr][]int
	watch Watch
}

// Reaches reports whether the host takes a datagram for addr that arrives on link.
func (a *Addresses) Reaches(addr netip.Addr, link int) bool {
	for _, owner := range a.Links[addr] {
		if owner == link || addr.Is4() || !addr.IsLinkLocalUnicast() {
			return !addr.IsLoopback()
		}
	}
	return false
}

type addressCache struct {
	version atomic.Uint64 // grows with each event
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
	own := &Addresses{Links: map[netip.Addr][]int{}, watch: NewWatch(&c.version)}
	messages, err := h.dump(unix.RTM_GETADDR, unix.SizeofIfAddrmsg)
	if err != nil {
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
