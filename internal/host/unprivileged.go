package host

import "golang.org/x/sys/unix"

// AssumeNoIPsec takes the operator's word that the namespace has no IPsec policies,
// if this process may neither read nor follow them.
func (h *Host) AssumeNoIPsec() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.events.hiddenPolicies && h.protected != nil {
		h.IPsec.AssumeNone()
		h.protected = nil
		h.announce()
	}
}

// probe makes the kernel look for a neighbour in the one way that needs no
// CAP_NET_ADMIN: by giving it a packet to send there. If that fails too, a stale
// entry is forgotten, and the kernel carries the traffic until it has confirmed it.
func (h *Host) probe(key neighbourKey) {
	if h.Do(func() error { return ping(key) }) == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if n := h.neighbours.entries[key]; n != nil && n.stale {
		h.neighbours.set(key, nil, 0)
	}
}

// ping sends an echo request, whose answer does not matter. It needs CAP_NET_RAW.
func ping(key neighbourKey) error {
	domain, protocol := unix.AF_INET6, unix.IPPROTO_ICMPV6
	request := []byte{128, 0, 0, 0, 0, 0, 0, 0} // the kernel fills in this checksum
	var to unix.Sockaddr = &unix.SockaddrInet6{Addr: key.addr.As16(), ZoneId: uint32(key.link)}
	if key.addr.Is4() {
		domain, protocol = unix.AF_INET, unix.IPPROTO_ICMP
		request, to = []byte{8, 0, 0xf7, 0xff, 0, 0, 0, 0}, &unix.SockaddrInet4{Addr: key.addr.As4()}
	}
	fd, err := unix.Socket(domain, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, key.link); err != nil {
		return err
	}
	return unix.Sendto(fd, request, unix.MSG_DONTROUTE, to)
}
