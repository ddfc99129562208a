package fastpath_test

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// anycast is a wildcard listener, and a client that has a route to any address through it.
type anycast struct {
	*testenv.Pair
	server *dgram.Endpoint
	client *net.UDPConn
}

const anycastPort = 53

// ask returns who carried a query to addr and its reply: "rings", "kernel" or "nobody".
func (a anycast) ask(t *testing.T, addr netip.Addr) string {
	t.Helper()
	counters := func() testenv.UDPCounters {
		c, err := a.A.Host.UDPCounters()
		nettest.Check(t, err)
		return c
	}
	before, asked := counters(), netip.AddrPortFrom(addr, anycastPort)
	_, err := a.client.WriteToUDPAddrPort([]byte("query"), asked)
	nettest.Check(t, err)
	nettest.Check(t, a.server.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	var queries []dgram.Message
	_, err = a.server.Recv(func(m dgram.Message) {
		queries = append(queries, dgram.Message{Data: []byte("reply"), Peer: m.Peer, Local: m.Local})
	})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return "nobody"
	}
	nettest.Check(t, err)
	reply := queries[len(queries)-1]
	if _, err := a.server.SendMsg(reply, 0); err != nil || reply.Local != addr {
		return "a change that is under way"
	}
	nettest.Check(t, a.client.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	switch _, from, err := a.client.ReadFromUDPAddrPort(make([]byte, 16)); {
	case err != nil || from.Addr().Unmap() != addr:
		return "no reply from that address"
	case counters() == before:
		return "rings"
	}
	return "kernel"
}

func TestAWildcardAnswersForALocalPrefix(t *testing.T) {
	for name, c := range map[string]struct{ ip, prefix, inside, other, hole, large, inLarge string }{
		"IPv4": {"ip -4", "198.18.53.0/24", "198.18.53.77", "198.18.53.200", "198.18.53.64/28", "198.19.0.0/16", "198.19.1.1"},
		"IPv6": {"ip -6", "2001:db8:53::/120", "2001:db8:53::77", "2001:db8:53::c8", "2001:db8:53::70/124", "2001:db8:54::/64", "2001:db8:54::1"},
	} {
		t.Run(name, func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{})
			gateway := p.A.IPv4
			if name == "IPv6" {
				gateway = p.A.IPv6
			}
			nettest.Shell(t, p.B.Host, c.ip+" route replace default via "+gateway.String())
			// Without it an IPv6 socket sends only from the address of an interface.
			nettest.Shell(t, p.A.Host, "echo 1 >/proc/sys/net/ipv6/ip_nonlocal_bind")
			wildcard := netip.AddrPortFrom(netip.IPv6Unspecified(), anycastPort)
			a := anycast{
				Pair:   p,
				server: closed(t, dgramtest.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP, Interface: p.A.Name}, wildcard)),
				client: nettest.ListenUDP(t, p.B.Host, netip.AddrPortFrom(wildcard.Addr(), 0)),
			}
			steps := []struct{ route, addr, want string }{
				{"add local " + c.prefix + " dev lo", c.inside, "rings"},
				{"add local " + c.large + " dev lo", c.inLarge, "rings"},
				{"add blackhole " + c.hole + " table local", c.inside, "nobody"},
				{"", c.other, "rings"},
				{"del blackhole " + c.hole + " table local", c.inside, "rings"},
				// Without routing rules, IPv4 keeps the tables "local" and "main" as one.
				{"add blackhole " + c.hole, c.inside, map[string]string{"IPv4": "nobody", "IPv6": "rings"}[name]},
				{"del local " + c.prefix + " dev lo", c.other, "nobody"},
			}
			for _, step := range steps {
				if step.route != "" {
					nettest.Shell(t, p.A.Host, strings.Join([]string{c.ip, "route", step.route}, " "))
				}
				nettest.Until(t, step.want+" for "+step.addr+" after: "+step.route, func() bool {
					return a.ask(t, netip.MustParseAddr(step.addr)) == step.want
				})
			}
		})
	}
}
