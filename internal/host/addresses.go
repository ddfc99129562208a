package host

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Addresses are the host's own that are ready for use, as they were at one
// moment. Nobody may change them.
type Addresses struct {
	// Links has the interfaces of each address.
	Links  map[netip.Addr][]int
	routed map[netip.Addr][]int // see deliveredAddresses
}

// Has reports whether the host has addr, and it is one that can be heard on link.
func (a *Addresses) Has(addr netip.Addr, link int) bool { return serves(a.Links[addr], addr, link) }

// Reaches reports whether the host is sure to take a datagram for addr that arrives
// on link. An address is not enough: the kernel goes by its route.
func (a *Addresses) Reaches(addr netip.Addr, link int) bool {
	return a.Has(addr, link) && serves(a.routed[addr], addr, link)
}

// HasIPv4 reports whether link has an IPv4 address.
func (a *Addresses) HasIPv4(link int) bool {
	for addr, owners := range a.Links {
		if addr.Is4() && slices.Contains(owners, link) {
			return true
		}
	}
	return false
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

func (h *Host) readAddresses(routes []localRoute) (*Addresses, error) {
	messages, err := h.dump(unix.RTM_GETADDR, make([]byte, unix.SizeofIfAddrmsg))
	if err != nil {
		return nil, err
	}
	own := &Addresses{Links: map[netip.Addr][]int{}, routed: deliveredAddresses(routes)}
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
	return own, nil
}
