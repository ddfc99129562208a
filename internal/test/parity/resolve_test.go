package parity

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// answer serves one query of Go's resolver, which frames it as on TCP.
func answer(c net.Conn, v4, v6 netip.Addr) {
	defer c.Close()
	var m dnsmessage.Message
	query := make([]byte, 1500)
	if n, err := c.Read(query); err != nil || m.Unpack(query[2:n]) != nil {
		return
	}
	var body dnsmessage.ResourceBody = &dnsmessage.AAAAResource{AAAA: v6.As16()}
	if m.Questions[0].Type == dnsmessage.TypeA {
		body = &dnsmessage.AResource{A: v4.As4()}
	}
	m.Response, m.Authoritative = true, true
	m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET}, Body: body}}
	reply, _ := m.Pack()
	_, _ = c.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
}

func TestDialTakesTheAddressThatHasARoute(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	nettest.Shell(t, p.A.Host, "ip -4 address flush dev "+p.A.Name)
	was := net.DefaultResolver
	defer func() { net.DefaultResolver = was }()
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go answer(server, p.B.IPv4, p.B.IPv6)
		return client, nil
	}}
	const name = "both.example.:9"
	for _, dial := range []func() (net.Conn, error){
		func() (net.Conn, error) { return net.Dial("udp", name) },
		func() (net.Conn, error) { return dgram.Dial("udp", name) },
		func() (net.Conn, error) { return dgram.Config{Path: dgram.PathXDP}.Dial(t.Context(), "udp", name) },
	} {
		c := nettest.In(t, p.A.Host, dial)
		if got := nettest.AddrPort(c.RemoteAddr()); got != nettest.IPv6.Addr(p.B, 9) {
			t.Errorf("%T has the peer %v", c, got)
		}
		nettest.Check(t, c.Close())
	}
}
