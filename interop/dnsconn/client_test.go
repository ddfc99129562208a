package dnsconn_test

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/interop/dnsconn"
	"github.com/xdpfab/xdpfab/interop/internal/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestRepliesComeFromTheAddressThatWasAsked(t *testing.T) {
	rig.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := rig.Pair(t, testenv.Options{})
		addrs := []netip.Addr{p.A.IPv4, p.A.IPv6}
		for _, second := range []string{"198.18.0.53/24", "2001:db8::53/64"} {
			rig.Check(t, p.A.AddAddr(netip.MustParsePrefix(second)))
			addrs = append(addrs, netip.MustParsePrefix(second).Addr())
		}
		e := rig.Listen(t, p.A.Host, dgram.Config{Path: path, Interface: p.A.Name}, netip.AddrPortFrom(netip.IPv6Unspecified(), 53))
		started, ended := make(chan struct{}), make(chan error, 1)
		server := &dns.Server{PacketConn: dnsconn.New(e), NotifyStartedFunc: func() { close(started) }}
		server.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			if ip := w.RemoteAddr().(*net.UDPAddr).AddrPort().Addr(); ip != p.B.IPv4 && ip != p.B.IPv6 {
				t.Errorf("the client is %v", ip)
			}
			reply := new(dns.Msg).SetReply(query)
			for range query.Id {
				reply.Answer = append(reply.Answer, &dns.TXT{Hdr: dns.RR_Header{Name: "a.", Rrtype: dns.TypeTXT}, Txt: []string{strings.Repeat("x", 200)}})
			}
			if err := w.WriteMsg(reply); err != nil {
				t.Error(err)
			}
		})
		go func() { ended <- server.ActivateAndServe() }()
		<-started
		defer func() { rig.Check(t, server.Shutdown()); rig.Check(t, <-ended) }()

		for _, addr := range addrs {
			client := rig.ListenUDP(t, p.B.Host, netip.AddrPortFrom(netip.IPv6Unspecified(), 0))
			for _, records := range []uint16{1, 20} { // the second needs fragments
				query := new(dns.Msg).SetQuestion("a.", dns.TypeTXT)
				query.Id = records
				packed, err := query.Pack()
				rig.Check(t, err)
				_, err = client.WriteToUDPAddrPort(packed, netip.AddrPortFrom(addr, 53))
				rig.Check(t, err)
				if reply, from := rig.Read(t, client); from.Addr().Unmap() != addr || len(reply) < 200*int(records) {
					t.Errorf("asked %v, and got %d bytes from %v", addr, len(reply), from)
				}
			}
		}
	})
}
