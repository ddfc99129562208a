package parity

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

var strict = dgram.Config{Path: dgram.PathXDP}

// behind returns the link of a third host, whose router is h.
func (w *world) behind(h *testenv.Host, o testenv.Options) *testenv.Link {
	w.t.Helper()
	near, far, err := testenv.Join(h, nettest.Host(w.t), 2, o)
	check(w.t, err)
	gateway := w.family.Addr(near, 0).Addr().AsSlice()
	check(w.t, far.Host.Netlink().RouteReplace(&netlink.Route{LinkIndex: far.Index, Gw: gateway}))
	w.run(h, `net ipv4/ip_forward 1; net ipv6/conf/all/forwarding 1`)
	return far
}

// Masquerading keeps the container's port, so its answers are addressed to the endpoint's.
func TestContainerOnTheSamePortGetsItsAnswers(t *testing.T) {
	both(t, strict, func(w *world, open opener, fast bool) {
		inside := w.behind(w.a, testenv.Options{})
		from := w.family.Addr(inside, 7001)
		w.run(w.a, docker+`$IPT -A FORWARD -i veth2 -j ACCEPT
			$IPT -A FORWARD -o veth2 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
			$IPT -t nat -A POSTROUTING -s `+from.Addr().String()+` ! -o veth2 -j MASQUERADE`)
		app := w.echo(open, "A:7001")
		customer := w.asker("B:9001", "A:7001")
		customer.served(fast)

		container := nettest.ListenUDP(w.t, inside.Host, from)
		stranger := nettest.ListenUDP(w.t, w.b, w.address("B:9002"))
		e, _ := app.(*dgram.Endpoint)
		var before dgram.Stats
		if fast {
			before = e.Stats()
		}
		for _, peer := range []*net.UDPConn{stranger, customer.peer.(*net.UDPConn)} {
			for range 20 {
				_, err := container.WriteTo([]byte("question"), peer.LocalAddr())
				check(w.t, err)
				_, seen := nettest.Read(w.t, peer)
				// The customer's own flow has the port already.
				if (seen == w.address("A:7001")) != (peer == stranger) {
					w.t.Fatalf("%v sees the container at %v", peer.LocalAddr(), seen)
				}
				_, err = peer.WriteToUDPAddrPort([]byte("answer"), seen)
				check(w.t, err)
				nettest.Read(w.t, container)
			}
		}
		if fast && e.Stats().Received != before.Received {
			w.t.Errorf("the endpoint took some: from %+v to %+v", before, e.Stats())
		}
		customer.served(fast)
	})
}

// The firewall lets the router's error in only if conntrack knows the flow.
func TestSmallerPathMTUIsLearnedBehindFirewalld(t *testing.T) {
	eachWorld(t, func(w *world) {
		const mtu = 1300
		far := w.behind(w.b, testenv.Options{MTU: mtu})
		w.run(w.a, firewalld)
		to := w.family.Addr(far, 9000)
		peer := nettest.ListenUDP(w.t, far.Host, to)
		e := endpoint(strict)(w, w.address("A:7002"), to).(*dgram.Endpoint)
		// onRing sends a datagram, and reports whether the ring took it.
		onRing := func(size int) bool {
			before := nettest.Counters(w.t, w.a).OutDatagrams
			_, err := e.Write(make([]byte, size))
			check(w.t, err)
			return nettest.Counters(w.t, w.a).OutDatagrams == before
		}
		nettest.Until(w.t, "a send on the ring", func() bool {
			defer nettest.Read(w.t, peer)
			return onRing(1)
		})
		if !onRing(1400) {
			w.t.Fatalf("the kernel sent the datagram that is too large: %+v", e.Info())
		}
		nettest.Until(w.t, "the smaller MTU", func() bool { return e.Info().MaxPayload == w.family.MaxPayload(mtu) })
		for arrived, refusals := 0, 0; arrived < 50; {
			_, err := e.Write(make([]byte, 1400))
			if errors.Is(err, syscall.EMSGSIZE) && refusals == 0 { // a socket reports the router's error too
				refusals++
				continue
			}
			check(w.t, err)
			if got, _ := nettest.Read(w.t, peer); len(got) != 1400 {
				w.t.Fatalf("%d bytes arrived", len(got))
			}
			arrived++
		}
	})
}

func TestPathXDPFailsToOpenWhereTheRingsCouldCarryNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ host, names string }{
		"qdisc":     {tbf, "qdisc tbf"},
		"tc filter": {`tc qdisc add dev veth0 clsact; tc filter add dev veth0 ingress` + tcDrop, "filter"},
		"marks and rp_filter": {
			`net ipv4/conf/all/rp_filter 2; ip rule add fwmark 7 table 7; chain route output -150 accept 'meta mark set 7'`,
			`chain output of table inet t`,
		},
		"limits": {
			`chain filter input 0 accept 'limit rate 9/second'; chain filter output 0 accept 'ct state established quota 9 bytes'`,
			"handle 2 in chain input of table inet t has `limit`",
		},
		"legacy":   {`iptables-legacy -A INPUT -p tcp`, "legacy table filter"},
		"uidrange": {`ip rule add uidrange 1000-1000 prohibit`, "uidrange"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, nettest.IPv4)
			w.run(w.a, c.host)
			for call, open := range map[string]func() (*dgram.Endpoint, error){
				"Listen": func() (*dgram.Endpoint, error) {
					return strict.Listen(t.Context(), "udp", w.address("A:7001").String())
				},
				"Dial": func() (*dgram.Endpoint, error) { return strict.Dial(t.Context(), "udp", w.value("PEER")) },
			} {
				err := w.a.Do(func() error {
					e, err := open()
					if err == nil {
						_ = e.Abort()
					}
					return err
				})
				if !errors.Is(err, syscall.EOPNOTSUPP) || !strings.Contains(err.Error(), c.names) || !strings.Contains(err.Error(), "FirewallBypass") {
					t.Errorf("%s: got %v, want EOPNOTSUPP that names %s and the remedy", call, err, c.names)
				}
			}
			endpoint(dgram.Config{Path: dgram.PathXDP, Firewall: dgram.FirewallBypass})(w, w.address("A:7001"), netip.AddrPort{})
		})
	}
}

// The other tests name the interface. This endpoint reads the rules only as it gets busy.
func TestEarnedRingsObeyTheRules(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		w := newWorld(t, f)
		w.run(w.a, `chain filter input 0 drop 'ct state established accept; udp sport 9000 udp dport 7001 accept'`)
		e := dgramtest.Listen(t, w.a, dgram.Config{}, w.address("ANY:7001"))
		allowed := nettest.ListenUDP(t, w.b, w.address("B:9000"))
		banned := nettest.ListenUDP(t, w.b, w.address("B:9001"))
		sink := nettest.AddrPort(nettest.ListenUDP(t, w.b, w.address("B:9002")).LocalAddr())
		volley := func() {
			const each = 64
			for range 8 * each { // which earns the rings on a busy machine too
				_, err := e.SendTo([]byte{0}, sink, dgram.More)
				check(t, err)
			}
			for range each {
				for _, from := range []*net.UDPConn{banned, allowed} {
					_, err := from.WriteToUDPAddrPort(nil, w.address("A:7001"))
					check(t, err)
				}
			}
			for range each {
				if _, from := nettest.Read(t, e); from != w.address("B:9000") {
					t.Fatalf("a datagram came from %v: %+v", from, e.Info())
				}
			}
		}
		defer func() { t.Logf("%+v", e.Info()) }()
		nettest.Until(t, "a volley that the kernel does not count", func() bool {
			for range 10 {
				volley()
			}
			before := nettest.Counters(t, w.a).InDatagrams
			volley()
			return nettest.Counters(t, w.a).InDatagrams == before
		})
	})
}
