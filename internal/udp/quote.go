package udp

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/cmsg"
)

const icmpHeader, ipv4Header, ipv6Header, fragmentHeader, longestQuote = 8, 20, 40, 8, 132

// quote is an ICMP error about a UDP datagram.
type quote struct {
	cmsg.QueuedError
	from, to netip.AddrPort
}

func parseQuote(p []byte, is4 bool) (q quote, ok bool) {
	skip := func(p []byte, n int) []byte { return p[min(n, len(p)):] }
	if is4 && len(p) > 0 {
		p = skip(p, int(p[0]&15)*4)
	}
	ip := skip(p, icmpHeader)
	var from, to netip.Addr
	var protocol byte
	var ports []byte
	switch {
	case is4 && len(ip) >= ipv4Header:
		q.Origin = unix.SO_EE_ORIGIN_ICMP
		from, to = netip.AddrFrom4([4]byte(ip[12:])), netip.AddrFrom4([4]byte(ip[16:]))
		protocol, ports = ip[9], skip(ip, int(ip[0]&15)*4)
	case !is4 && len(ip) > ipv6Header:
		q.Origin = unix.SO_EE_ORIGIN_ICMP6
		from, to = netip.AddrFrom16([16]byte(ip[8:])), netip.AddrFrom16([16]byte(ip[24:]))
		protocol, ports = ip[6], ip[ipv6Header:]
		if protocol == unix.IPPROTO_FRAGMENT {
			protocol, ports = ports[0], skip(ports, fragmentHeader)
		}
	}
	if protocol != unix.IPPROTO_UDP || len(ports) < 4 {
		return q, false
	}
	q.Type, q.Code = p[0], p[1]
	q.Errno = errnoOf(is4, q.Type, q.Code)
	q.from = netip.AddrPortFrom(from, binary.BigEndian.Uint16(ports))
	q.to = netip.AddrPortFrom(to, binary.BigEndian.Uint16(ports[2:]))
	return q, q.Errno != 0
}

// errnoOf is what Linux makes of an ICMP message, or 0 for one that is no error.
func errnoOf(is4 bool, kind, code uint8) unix.Errno {
	switch {
	case is4 && kind == 3 && slices.Contains([]uint8{0, 6, 9, 11}, code):
		return unix.ENETUNREACH
	case is4 && kind == 3:
		return cmp.Or(unreachable4[code], unix.EHOSTUNREACH)
	case is4:
		return kinds4[kind]
	case kind == 1:
		return cmp.Or(unreachable6[code], unix.EHOSTUNREACH)
	}
	return kinds6[kind]
}

var (
	kinds4       = map[uint8]unix.Errno{11: unix.EHOSTUNREACH, 12: unix.EPROTO}
	unreachable4 = map[uint8]unix.Errno{2: unix.ENOPROTOOPT, 3: unix.ECONNREFUSED, 4: unix.EMSGSIZE, 5: unix.EOPNOTSUPP, 7: unix.EHOSTDOWN, 8: unix.ENONET}
	kinds6       = map[uint8]unix.Errno{2: unix.EMSGSIZE, 3: unix.EHOSTUNREACH, 4: unix.EPROTO}
	unreachable6 = map[uint8]unix.Errno{0: unix.ENETUNREACH, 1: unix.EACCES, 4: unix.ECONNREFUSED, 5: unix.EACCES, 6: unix.EACCES}
)
