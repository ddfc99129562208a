package dnsconn

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// Handlers expect a client's address to be a *net.UDPAddr, and it is all that a server
// hands from ReadFrom to WriteTo. So the address that was asked travels in the spare
// capacity of its IP, after a mark that tells it from any other bytes.
var mark = func() (m [8]byte) {
	for i := range m {
		m[i] = byte(rand.Uint32())
	}
	return m
}()

// newClient returns the source of a datagram with these control messages.
func newClient(from netip.AddrPort, oob []byte) *net.UDPAddr {
	client := &struct {
		net.UDPAddr
		room [net.IPv6len + len(mark) + net.IPv6len]byte
	}{}
	ip := append(client.room[:0], from.Addr().AsSlice()...)
	all := append(append(ip, mark[:]...), destination(from.Addr().Is4(), oob)...)
	client.UDPAddr = net.UDPAddr{IP: all[:len(ip):len(all)], Port: int(from.Port()), Zone: from.Addr().Zone()}
	return &client.UDPAddr
}

// asked returns the address that a client wrote to, or zero if that is unknown.
func asked(client *net.UDPAddr) netip.Addr {
	spare := client.IP[len(client.IP):cap(client.IP)]
	if len(spare) < len(mark) || !slices.Equal(spare[:len(mark)], mark[:]) {
		return netip.Addr{}
	}
	addr, _ := netip.AddrFromSlice(spare[len(mark):])
	return addr
}

func destination(is4 bool, oob []byte) net.IP {
	if is4 {
		var m ipv4.ControlMessage
		_ = m.Parse(oob) // which leaves Dst nil
		return m.Dst
	}
	var m ipv6.ControlMessage
	_ = m.Parse(oob)
	return m.Dst
}

func sourceOption(local netip.Addr) []byte {
	if local.Is4() {
		return (&ipv4.ControlMessage{Src: local.AsSlice()}).Marshal()
	}
	return (&ipv6.ControlMessage{Src: local.AsSlice()}).Marshal()
}
