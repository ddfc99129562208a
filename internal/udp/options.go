package udp

import "golang.org/x/sys/unix"

// effect is what an option means for the rings, once it is set.
type effect uint8

const (
	followed       effect = iota // they do the same
	harmless                     // it changes nothing that they carry
	kernelReceives               // they may only send
	kernelCarries                // they may not be used
	kernelRoutes                 // nor does a route lookup foretell what the kernel does
)

type option struct {
	name        string
	level, code int
	effect      effect
	unset       int // its value on a new socket; it matters from kernelReceives on
}

// Package unix lacks these.
const (
	ipv6FlowInfo, ipv6FlowInfoSend = 11, 33
	defaultPreferences             = 0x500 // IPV6_PREFER_SRC_PUBTMP_DEFAULT and _HOME
)

// options has all of socket(7), ip(7), ipv6(7) and udp(7) that can be read back. It is an
// allow-list: see unlisted for those of a later kernel.
var options = []option{
	// The rings do what these say. Settings has their values, and those that need the kernel.
	{"SO_MARK", unix.SOL_SOCKET, unix.SO_MARK, followed, 0},
	{"SO_PRIORITY", unix.SOL_SOCKET, unix.SO_PRIORITY, followed, 0},
	{"SO_REUSEADDR", unix.SOL_SOCKET, unix.SO_REUSEADDR, followed, 0},
	{"SO_REUSEPORT", unix.SOL_SOCKET, unix.SO_REUSEPORT, followed, 0},
	{"SO_BINDTODEVICE", unix.SOL_SOCKET, unix.SO_BINDTODEVICE, followed, 0},
	{"SO_BINDTOIFINDEX", unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, followed, 0},
	{"SO_GET_FILTER", unix.SOL_SOCKET, unix.SO_GET_FILTER, followed, 0},
	{"SO_TIMESTAMPING", unix.SOL_SOCKET, unix.SO_TIMESTAMPING, followed, 0},
	{"SO_TIMESTAMPING_NEW", unix.SOL_SOCKET, unix.SO_TIMESTAMPING_NEW, followed, 0},
	{"IP_TOS", unix.SOL_IP, unix.IP_TOS, followed, 0},
	{"IP_TTL", unix.SOL_IP, unix.IP_TTL, followed, 0},
	{"IP_MULTICAST_TTL", unix.SOL_IP, unix.IP_MULTICAST_TTL, followed, 0},
	{"IP_MTU_DISCOVER", unix.SOL_IP, unix.IP_MTU_DISCOVER, followed, 0},
	{"IP_PKTINFO", unix.SOL_IP, unix.IP_PKTINFO, followed, 0},
	{"IP_RECVTOS", unix.SOL_IP, unix.IP_RECVTOS, followed, 0},
	{"IP_RECVTTL", unix.SOL_IP, unix.IP_RECVTTL, followed, 0},
	{"IP_RECVERR", unix.SOL_IP, unix.IP_RECVERR, followed, 0},
	{"IPV6_TCLASS", unix.SOL_IPV6, unix.IPV6_TCLASS, followed, 0},
	{"IPV6_UNICAST_HOPS", unix.SOL_IPV6, unix.IPV6_UNICAST_HOPS, followed, 0},
	{"IPV6_MULTICAST_HOPS", unix.SOL_IPV6, unix.IPV6_MULTICAST_HOPS, followed, 0},
	{"IPV6_AUTOFLOWLABEL", unix.SOL_IPV6, unix.IPV6_AUTOFLOWLABEL, followed, 0},
	{"IPV6_RECVPKTINFO", unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, followed, 0},
	{"IPV6_RECVTCLASS", unix.SOL_IPV6, unix.IPV6_RECVTCLASS, followed, 0},
	{"IPV6_RECVHOPLIMIT", unix.SOL_IPV6, unix.IPV6_RECVHOPLIMIT, followed, 0},
	{"IPV6_RECVERR", unix.SOL_IPV6, unix.IPV6_RECVERR, followed, 0},
	{"IPV6_V6ONLY", unix.SOL_IPV6, unix.IPV6_V6ONLY, followed, 0},
	{"IPV6_FREEBIND", unix.SOL_IPV6, unix.IPV6_FREEBIND, followed, 0},
	{"IP_FREEBIND", unix.SOL_IP, unix.IP_FREEBIND, followed, 0},

	// These concern only what the kernel carries anyway: groups, broadcasts, fragments, ICMP errors, and
	// datagrams with IP options or extension headers.
	{"SO_BROADCAST", unix.SOL_SOCKET, unix.SO_BROADCAST, harmless, 0},
	{"IP_MULTICAST_IF", unix.SOL_IP, unix.IP_MULTICAST_IF, harmless, 0},
	{"IP_MULTICAST_LOOP", unix.SOL_IP, unix.IP_MULTICAST_LOOP, harmless, 0},
	{"IP_MULTICAST_ALL", unix.SOL_IP, unix.IP_MULTICAST_ALL, harmless, 0},
	{"IP_RECVOPTS", unix.SOL_IP, unix.IP_RECVOPTS, harmless, 0},
	{"IP_RETOPTS", unix.SOL_IP, unix.IP_RETOPTS, harmless, 0},
	{"IP_RECVFRAGSIZE", unix.SOL_IP, unix.IP_RECVFRAGSIZE, harmless, 0},
	{"IP_RECVERR_RFC4884", unix.SOL_IP, unix.IP_RECVERR_RFC4884, harmless, 0},
	{"IPV6_MULTICAST_IF", unix.SOL_IPV6, unix.IPV6_MULTICAST_IF, harmless, 0},
	{"IPV6_MULTICAST_LOOP", unix.SOL_IPV6, unix.IPV6_MULTICAST_LOOP, harmless, 0},
	{"IPV6_MULTICAST_ALL", unix.SOL_IPV6, unix.IPV6_MULTICAST_ALL, harmless, 0},
	{"IPV6_MTU_DISCOVER", unix.SOL_IPV6, unix.IPV6_MTU_DISCOVER, harmless, 0},
	{"IPV6_DONTFRAG", unix.SOL_IPV6, unix.IPV6_DONTFRAG, harmless, 0},
	{"IPV6_RECVFRAGSIZE", unix.SOL_IPV6, unix.IPV6_RECVFRAGSIZE, harmless, 0},
	{"IPV6_RECVERR_RFC4884", unix.SOL_IPV6, unix.IPV6_RECVERR_RFC4884, harmless, 0},
	{"IPV6_RECVHOPOPTS", unix.SOL_IPV6, unix.IPV6_RECVHOPOPTS, harmless, 0},
	{"IPV6_RECVDSTOPTS", unix.SOL_IPV6, unix.IPV6_RECVDSTOPTS, harmless, 0},
	{"IPV6_RECVRTHDR", unix.SOL_IPV6, unix.IPV6_RECVRTHDR, harmless, 0},
	{"IPV6_2292HOPOPTS", unix.SOL_IPV6, unix.IPV6_2292HOPOPTS, harmless, 0},
	{"IPV6_2292DSTOPTS", unix.SOL_IPV6, unix.IPV6_2292DSTOPTS, harmless, 0},
	{"IPV6_2292RTHDR", unix.SOL_IPV6, unix.IPV6_2292RTHDR, harmless, 0},

	// These tune the socket's binding, memory or waiting, or permit a flag or a control message of a send.
	{"SO_RCVBUF", unix.SOL_SOCKET, unix.SO_RCVBUF, harmless, 0},
	{"SO_SNDBUF", unix.SOL_SOCKET, unix.SO_SNDBUF, harmless, 0},
	{"SO_BUF_LOCK", unix.SOL_SOCKET, unix.SO_BUF_LOCK, harmless, 0},
	{"SO_RESERVE_MEM", unix.SOL_SOCKET, unix.SO_RESERVE_MEM, harmless, 0},
	{"SO_RCVTIMEO", unix.SOL_SOCKET, unix.SO_RCVTIMEO, harmless, 0},
	{"SO_SNDTIMEO", unix.SOL_SOCKET, unix.SO_SNDTIMEO, harmless, 0},
	{"SO_RCVTIMEO_NEW", unix.SOL_SOCKET, unix.SO_RCVTIMEO_NEW, harmless, 0},
	{"SO_SNDTIMEO_NEW", unix.SOL_SOCKET, unix.SO_SNDTIMEO_NEW, harmless, 0},
	{"SO_BUSY_POLL", unix.SOL_SOCKET, unix.SO_BUSY_POLL, harmless, 0},
	{"SO_PREFER_BUSY_POLL", unix.SOL_SOCKET, unix.SO_PREFER_BUSY_POLL, harmless, 0},
	{"SO_INCOMING_CPU", unix.SOL_SOCKET, unix.SO_INCOMING_CPU, harmless, 0},
	{"SO_PEEK_OFF", unix.SOL_SOCKET, unix.SO_PEEK_OFF, harmless, 0},
	{"SO_SELECT_ERR_QUEUE", unix.SOL_SOCKET, unix.SO_SELECT_ERR_QUEUE, harmless, 0},
	{"SO_LOCK_FILTER", unix.SOL_SOCKET, unix.SO_LOCK_FILTER, harmless, 0},
	{"SO_ZEROCOPY", unix.SOL_SOCKET, unix.SO_ZEROCOPY, harmless, 0},
	{"SO_TXTIME", unix.SOL_SOCKET, unix.SO_TXTIME, harmless, 0},
	{"IP_BIND_ADDRESS_NO_PORT", unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT, harmless, 0},
	{"IP_LOCAL_PORT_RANGE", unix.SOL_IP, unix.IP_LOCAL_PORT_RANGE, harmless, 0},
	{"UDP_GRO", unix.SOL_UDP, unix.UDP_GRO, harmless, 0},

	// These can only be read, or mean nothing to UDP.
	{"SO_TYPE", unix.SOL_SOCKET, unix.SO_TYPE, harmless, 0},
	{"SO_DOMAIN", unix.SOL_SOCKET, unix.SO_DOMAIN, harmless, 0},
	{"SO_PROTOCOL", unix.SOL_SOCKET, unix.SO_PROTOCOL, harmless, 0},
	{"SO_ERROR", unix.SOL_SOCKET, unix.SO_ERROR, harmless, 0},
	{"SO_ACCEPTCONN", unix.SOL_SOCKET, unix.SO_ACCEPTCONN, harmless, 0},
	{"SO_COOKIE", unix.SOL_SOCKET, unix.SO_COOKIE, harmless, 0},
	{"SO_NETNS_COOKIE", unix.SOL_SOCKET, unix.SO_NETNS_COOKIE, harmless, 0},
	{"SO_MEMINFO", unix.SOL_SOCKET, unix.SO_MEMINFO, harmless, 0},
	{"SO_INCOMING_NAPI_ID", unix.SOL_SOCKET, unix.SO_INCOMING_NAPI_ID, harmless, 0},
	{"SO_BPF_EXTENSIONS", unix.SOL_SOCKET, unix.SO_BPF_EXTENSIONS, harmless, 0},
	{"SO_PEERCRED", unix.SOL_SOCKET, unix.SO_PEERCRED, harmless, 0},
	{"SO_PEERNAME", unix.SOL_SOCKET, unix.SO_PEERNAME, harmless, 0},
	{"SO_PEERSEC", unix.SOL_SOCKET, unix.SO_PEERSEC, harmless, 0},
	{"SO_PASSCRED", unix.SOL_SOCKET, unix.SO_PASSCRED, harmless, 0},
	{"SO_PASSSEC", unix.SOL_SOCKET, unix.SO_PASSSEC, harmless, 0},
	{"SO_PASSPIDFD", unix.SOL_SOCKET, unix.SO_PASSPIDFD, harmless, 0},
	{"SO_DEBUG", unix.SOL_SOCKET, unix.SO_DEBUG, harmless, 0},
	{"SO_KEEPALIVE", unix.SOL_SOCKET, unix.SO_KEEPALIVE, harmless, 0},
	{"SO_LINGER", unix.SOL_SOCKET, unix.SO_LINGER, harmless, 0},
	{"SO_OOBINLINE", unix.SOL_SOCKET, unix.SO_OOBINLINE, harmless, 0},
	{"SO_BSDCOMPAT", unix.SOL_SOCKET, unix.SO_BSDCOMPAT, harmless, 0},
	{"SO_RCVLOWAT", unix.SOL_SOCKET, unix.SO_RCVLOWAT, harmless, 0},
	{"SO_SNDLOWAT", unix.SOL_SOCKET, unix.SO_SNDLOWAT, harmless, 0},
	{"SO_TXREHASH", unix.SOL_SOCKET, unix.SO_TXREHASH, harmless, 0},
	{"IP_MTU", unix.SOL_IP, unix.IP_MTU, harmless, 0},
	{"IP_PROTOCOL", unix.SOL_IP, unix.IP_PROTOCOL, harmless, 0},
	{"IP_HDRINCL", unix.SOL_IP, unix.IP_HDRINCL, harmless, 0},
	{"IP_NODEFRAG", unix.SOL_IP, unix.IP_NODEFRAG, harmless, 0},
	{"IP_MINTTL", unix.SOL_IP, unix.IP_MINTTL, harmless, 0},
	{"IP_ROUTER_ALERT", unix.SOL_IP, unix.IP_ROUTER_ALERT, harmless, 0},
	{"IPV6_MTU", unix.SOL_IPV6, unix.IPV6_MTU, harmless, 0},
	{"IPV6_MINHOPCOUNT", unix.SOL_IPV6, unix.IPV6_MINHOPCOUNT, harmless, 0},
	{"IPV6_ROUTER_ALERT", unix.SOL_IPV6, unix.IPV6_ROUTER_ALERT, harmless, 0},
	{"IPV6_ROUTER_ALERT_ISOLATE", unix.SOL_IPV6, unix.IPV6_ROUTER_ALERT_ISOLATE, harmless, 0},

	{"SO_TIMESTAMP", unix.SOL_SOCKET, unix.SO_TIMESTAMP, kernelReceives, 0},
	{"SO_TIMESTAMP_NEW", unix.SOL_SOCKET, unix.SO_TIMESTAMP_NEW, kernelReceives, 0},
	{"SO_TIMESTAMPNS", unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, kernelReceives, 0},
	{"SO_TIMESTAMPNS_NEW", unix.SOL_SOCKET, unix.SO_TIMESTAMPNS_NEW, kernelReceives, 0},
	{"SO_RXQ_OVFL", unix.SOL_SOCKET, unix.SO_RXQ_OVFL, kernelReceives, 0},
	{"SO_RCVMARK", unix.SOL_SOCKET, unix.SO_RCVMARK, kernelReceives, 0},
	{"SO_RCVPRIORITY", unix.SOL_SOCKET, unix.SO_RCVPRIORITY, kernelReceives, 0},
	{"IP_RECVORIGDSTADDR", unix.SOL_IP, unix.IP_RECVORIGDSTADDR, kernelReceives, 0},
	{"IP_PASSSEC", unix.SOL_IP, unix.IP_PASSSEC, kernelReceives, 0},
	{"IP_CHECKSUM", unix.SOL_IP, unix.IP_CHECKSUM, kernelReceives, 0},
	{"IPV6_RECVORIGDSTADDR", unix.SOL_IPV6, unix.IPV6_RECVORIGDSTADDR, kernelReceives, 0},
	{"IPV6_RECVPATHMTU", unix.SOL_IPV6, unix.IPV6_RECVPATHMTU, kernelReceives, 0},
	{"IPV6_FLOWINFO", unix.SOL_IPV6, ipv6FlowInfo, kernelReceives, 0},
	{"IPV6_2292PKTINFO", unix.SOL_IPV6, unix.IPV6_2292PKTINFO, kernelReceives, 0},
	{"IPV6_2292HOPLIMIT", unix.SOL_IPV6, unix.IPV6_2292HOPLIMIT, kernelReceives, 0},
	{"UDP_NO_CHECK6_RX", unix.SOL_UDP, unix.UDP_NO_CHECK6_RX, kernelReceives, 0},

	{"SO_NO_CHECK", unix.SOL_SOCKET, unix.SO_NO_CHECK, kernelCarries, 0},
	{"SO_NOFCS", unix.SOL_SOCKET, unix.SO_NOFCS, kernelCarries, 0},
	{"SO_WIFI_STATUS", unix.SOL_SOCKET, unix.SO_WIFI_STATUS, kernelCarries, 0},
	{"SO_MAX_PACING_RATE", unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE, kernelCarries, -1},
	{"IP_OPTIONS", unix.SOL_IP, unix.IP_OPTIONS, kernelCarries, 0},
	{"IPV6_HOPOPTS", unix.SOL_IPV6, unix.IPV6_HOPOPTS, kernelCarries, 0},
	{"IPV6_DSTOPTS", unix.SOL_IPV6, unix.IPV6_DSTOPTS, kernelCarries, 0},
	{"IPV6_RTHDRDSTOPTS", unix.SOL_IPV6, unix.IPV6_RTHDRDSTOPTS, kernelCarries, 0},
	{"IPV6_FLOWINFO_SEND", unix.SOL_IPV6, ipv6FlowInfoSend, kernelCarries, 0},
	{"IPV6_ADDR_PREFERENCES", unix.SOL_IPV6, unix.IPV6_ADDR_PREFERENCES, kernelCarries, defaultPreferences},
	{"UDP_CORK", unix.SOL_UDP, unix.UDP_CORK, kernelCarries, 0},
	{"UDP_ENCAP", unix.SOL_UDP, unix.UDP_ENCAP, kernelCarries, 0},
	{"UDP_SEGMENT", unix.SOL_UDP, unix.UDP_SEGMENT, kernelCarries, 0},
	{"UDP_NO_CHECK6_TX", unix.SOL_UDP, unix.UDP_NO_CHECK6_TX, kernelCarries, 0},

	{"SO_DONTROUTE", unix.SOL_SOCKET, unix.SO_DONTROUTE, kernelRoutes, 0},
	{"IP_TRANSPARENT", unix.SOL_IP, unix.IP_TRANSPARENT, kernelRoutes, 0},
	{"IP_UNICAST_IF", unix.SOL_IP, unix.IP_UNICAST_IF, kernelRoutes, 0},
	{"IPV6_TRANSPARENT", unix.SOL_IPV6, unix.IPV6_TRANSPARENT, kernelRoutes, 0},
	{"IPV6_UNICAST_IF", unix.SOL_IPV6, unix.IPV6_UNICAST_IF, kernelRoutes, 0},
	{"IPV6_RTHDR", unix.SOL_IPV6, unix.IPV6_RTHDR, kernelRoutes, 0},
}
