package interop_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/interop/dnsconn"
	"github.com/xdpfab/xdpfab/interop/internal/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

// answer gives hN.test the address 198.19.0.N, ignores silent.test, and knows no
// other name.
func answer(w dns.ResponseWriter, query *dns.Msg) {
	q, reply := query.Question[0], new(dns.Msg).SetReply(query)
	reply.Authoritative = true
	ip, known := zone[q.Name]
	switch {
	case q.Name == "silent.test.":
		return
	case !known:
		reply.Rcode = dns.RcodeNameError
	case q.Qtype == dns.TypeA:
		reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60}, A: ip}}
	}
	_ = w.WriteMsg(reply) // the client notices a missing reply
}

var zone = func() map[string]net.IP {
	z := map[string]net.IP{}
	for i := range 256 {
		z[fmt.Sprintf("h%d.test.", i)] = net.IPv4(198, 19, 0, byte(i))
	}
	return z
}()

func serveDNS(t *testing.T, c net.PacketConn, readTimeout time.Duration) netip.AddrPort {
	t.Helper()
	started, ended := make(chan struct{}), make(chan error, 1)
	server := &dns.Server{PacketConn: c, Handler: dns.HandlerFunc(answer), ReadTimeout: readTimeout, NotifyStartedFunc: func() { close(started) }}
	go func() { ended <- server.ActivateAndServe() }()
	<-started
	t.Cleanup(func() { rig.Check(t, errors.Join(server.Shutdown(), <-ended)) })
	return rig.AddrPort(c.LocalAddr())
}

// resolveAll asks for every name of the zone.
func resolveAll(c net.Conn) error {
	client := dns.Client{Timeout: rig.Patience}
	for name, ip := range zone {
		reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(name, dns.TypeA), &dns.Conn{Conn: c})
		if err != nil {
			return err
		}
		if len(reply.Answer) != 1 || !reply.Answer[0].(*dns.A).A.Equal(ip) {
			return fmt.Errorf("for %s got %v", name, reply)
		}
	}
	return nil
}

// eachDNSServer runs a server on an endpoint, bare and adapted, and gives fn its
// address and the clients' host.
func eachDNSServer(t *testing.T, readTimeout time.Duration, fn func(*testing.T, netip.AddrPort, *testenv.Host)) {
	for name, wrap := range map[string]func(*dgram.Endpoint) net.PacketConn{"bare": unwrapped, "adapter": dnsconn.New} {
		t.Run(name, func(t *testing.T) {
			rig.EachFamily(t, func(t *testing.T, f rig.Family) {
				p := acquainted(t)
				bypassing(t, p.A, p.B)
				e := rig.Listen(t, p.A.Host, fast, f.Addr(p.A, 53))
				fn(t, serveDNS(t, wrap(e), readTimeout), p.B.Host)
			})
		})
	}
}

func TestDNSServerAnswersDig(t *testing.T) {
	// So short a timeout expires many times before dig asks, and the server must go on.
	eachDNSServer(t, time.Millisecond, func(t *testing.T, addr netip.AddrPort, clients *testenv.Host) {
		var out strings.Builder
		dig := exec.CommandContext(t.Context(), "dig", "-r", "@"+addr.Addr().String(), "+short", "+notcp", "+tries=1", "+time=20", "h7.test", "h42.test")
		dig.Stdout, dig.Stderr = &out, &out
		if err := clients.Start(dig); err != nil {
			t.Fatalf("%v: install dnsutils", err)
		}
		if err := dig.Wait(); err != nil || out.String() != "198.19.0.7\n198.19.0.42\n" {
			t.Errorf("dig: %v\n%s", err, &out)
		}
	})
}

func TestDNSServerAnswersManyClients(t *testing.T) {
	eachDNSServer(t, 0, func(t *testing.T, addr netip.AddrPort, clients *testenv.Host) {
		var all sync.WaitGroup
		for range 16 {
			c := rig.DialUDP(t, clients, addr)
			all.Go(func() {
				if err := resolveAll(c); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
	})
}

func TestDNSClient(t *testing.T) {
	rig.EachFamily(t, func(t *testing.T, f rig.Family) {
		p := acquainted(t)
		bypassing(t, p.A, p.B)
		e := rig.Dial(t, p.A.Host, fast, serveDNS(t, rig.ListenUDP(t, p.B.Host, f.Addr(p.B, 53)), 0))

		hasty := dns.Client{Timeout: 50 * time.Millisecond}
		_, _, err := hasty.ExchangeWithConn(new(dns.Msg).SetQuestion("silent.test.", dns.TypeA), &dns.Conn{Conn: e})
		if timeout, ok := err.(net.Error); !ok || !timeout.Timeout() { //nolint:errorlint // miekg/dns does not unwrap
			t.Errorf("an unanswered query gave %#v, want a net.Error that is a timeout", err)
		}
		rig.Check(t, resolveAll(e))
	})
}

func TestDNSClientLearnsOfAClosedPort(t *testing.T) {
	p := acquainted(t)
	e := rig.Dial(t, p.A.Host, fast, rig.IPv4.Addr(p.B, 53))
	if err := resolveAll(e); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("got %v, want ECONNREFUSED", err)
	}
}

func TestGoResolver(t *testing.T) {
	rig.EachFamily(t, func(t *testing.T, f rig.Family) {
		p := acquainted(t)
		bypassing(t, p.A, p.B)
		addr := serveDNS(t, rig.ListenUDP(t, p.B.Host, f.Addr(p.B, 53)), 0)
		resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (c net.Conn, err error) {
			err = p.A.Host.Do(func() error {
				e, err := fast.Dial(ctx, network, addr.String())
				if err == nil {
					c = e
				}
				return err
			})
			return c, err
		}}

		// It asks for A and AAAA at once, on two endpoints.
		got, err := resolver.LookupHost(t.Context(), "h9.test.")
		if err != nil || !slices.Equal(got, []string{"198.19.0.9"}) {
			t.Errorf("LookupHost = %v, %v", got, err)
		}
		_, err = resolver.LookupHost(t.Context(), "absent.test.")
		if dnsErr, ok := errors.AsType[*net.DNSError](err); !ok || !dnsErr.IsNotFound {
			t.Errorf("an unknown name gave %v", err)
		}
	})
}
