package parity

import (
	"errors"
	"maps"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// echo serves until the test ends, and fails it if a read does.
func (w *world) echo(open opener, local string) conn {
	c, done := open(w, w.address(local), netip.AddrPort{}), make(chan struct{})
	go func() {
		defer close(done)
		for buf := make([]byte, 2048); ; {
			n, from, err := c.ReadFromUDPAddrPort(buf)
			if err != nil {
				if !errors.Is(err, net.ErrClosed) {
					w.t.Errorf("the server stops: %v", err)
				}
				return
			}
			_, _ = c.WriteToUDPAddrPort(buf[:n], from) // the asker misses the answer
		}
	}()
	w.t.Cleanup(func() { _ = c.Close(); <-done })
	return c
}

// served is reachesTheRings for an endpoint, and a few echoes for a socket.
func (a asker) served(fast bool) {
	a.t.Helper()
	if a.echoes(rounds, nettest.Patience); fast {
		a.reachesTheRings()
	}
}

func TestAdmissionIsForOneFlow(t *testing.T) {
	both(t, dgram.Config{}, func(w *world, open opener, fast bool) {
		w.run(w.a, `ip addr add $SECOND/$LEN dev veth0 $NODAD
			chain filter input 0 drop "iifname veth0 $NF saddr $B $NF daddr $A udp sport 9000 udp dport 7001 accept"`)
		w.run(w.b, `$IP route add $SECOND via $A`)
		if e, ok := w.echo(open, "ANY:7001").(*dgram.Endpoint); ok {
			check(w.t, e.Attach(w.t.Context(), "veth1"))
		}
		w.echo(open, "ANY:7002")
		allowed := w.asker("B:9000", "A:7001")
		allowed.served(fast)
		w.asker("B:9001", "A:7001").isBlocked()
		w.asker("FAR:9000", "A:7001").isBlocked()
		asker{w, allowed.peer, w.address("SECOND:7001")}.isBlocked()
		asker{w, allowed.peer, w.address("A:7002")}.isBlocked()
		allowed.served(fast)
		w.run(w.b, `$IP route add $A via $A1 metric 1`)
		allowed.isBlocked()
	})
}

// Conntrack would forget the flow in 4 s.
func TestLastingFlowKeepsItsEntryAndTheRings(t *testing.T) {
	eachWorld(t, func(w *world) {
		w.run(w.a, closed+`net netfilter/nf_conntrack_udp_timeout 4; net netfilter/nf_conntrack_udp_timeout_stream 4`)
		k := w.talk(setup{role: client}, endpoint(dgram.Config{}))
		want, _ := k.rounds(rounds, answered, nettest.Patience)
		k.matches(want, outcome{})
		before, tr, n := nettest.Counters(w.t, w.a), transcript{}, uint64(0)
		// Only the peer sends, so nothing could make the entry again.
		for end := time.Now().Add(7 * time.Second); time.Now().Before(end); time.Sleep(quiet) {
			k.send(tr, k.peer, w.address("A:7001"))
			if n++; !k.receive(tr, k.app, nettest.Patience).IsValid() {
				w.t.Fatalf("datagram %d was dropped", n)
			}
		}
		if slow := nettest.Counters(w.t, w.a).InDatagrams - before.InDatagrams; slow > 0 {
			w.t.Errorf("the kernel carried %d of %d datagrams", slow, n)
		}
	})
}

func TestBypassIgnoresTheRules(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		config dgram.Config
		passes bool
	}{
		"PathXDP":             {dgram.Config{Path: dgram.PathXDP}, false},
		"PathXDP, bypassing":  {dgram.Config{Path: dgram.PathXDP, Firewall: dgram.FirewallBypass}, true},
		"PathAuto, bypassing": {dgram.Config{Firewall: dgram.FirewallBypass}, true},
	} {
		t.Run(name, func(t *testing.T) {
			eachWorld(t, func(w *world) {
				w.run(w.a, closed)
				w.echo(endpoint(c.config), "A:7001")
				if a := w.asker("B:9000", "A:7001"); c.passes {
					a.reachesTheRings()
				} else {
					a.isBlocked()
				}
			})
		})
	}
}

func TestFlowsSplitAmongNextHopsAsTheKernelSplitsThem(t *testing.T) {
	eachWorld(t, func(w *world) {
		w.run(w.a, `net ipv4/fib_multipath_hash_policy 1; net ipv6/fib_multipath_hash_policy 1
			ip addr add $VIP dev lo $NODAD # as IPv4 prefers the next hop that has the source
			$IP route add $FARNET nexthop via $B nexthop via $B1`)
		const flows, each = 200, 3
		// The hash may be seeded for each host, so both run in one.
		split := func(open opener) (tr transcript) {
			c := open(w, w.address("VIP:7001"), netip.AddrPort{})
			defer c.Close()
			for i := range flows * each {
				_, err := c.WriteToUDPAddrPort([]byte("?"), netip.AddrPortFrom(w.ip("FAR"), uint16(10000+i/each)))
				check(w.t, err)
			}
			tr, seen := transcript{}, 0
			nettest.Until(w.t, "every datagram", func() bool {
				for i, tap := range w.taps {
					for _, p := range tap.UDP() {
						udp, _ := p.TransportLayer().(*layers.UDP)
						tr.note("port %d on veth%d", udp.DstPort, i)
						seen++
					}
				}
				return seen == flows*each
			})
			return tr
		}
		want := split(openSocket)
		before := nettest.Counters(w.t, w.a)
		first := strings.Count(want.String(), "veth0")
		if got := split(endpoint(dgram.Config{Interface: "veth0"})); !maps.Equal(got, want) || first == 0 || first == flows {
			w.t.Fatalf("a socket has\n%vand the endpoint has\n%v", want, got)
		}
		if slow := nettest.Counters(w.t, w.a).OutDatagrams - before.OutDatagrams; slow >= flows*each {
			w.t.Errorf("the kernel sent all %d", slow)
		}
	})
}

func TestClosedPortsFailNoSendToALivePeer(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{"no rules": "", "stateful": stateful} {
		t.Run(name, func(t *testing.T) {
			both(t, dgram.Config{}, func(w *world, open opener, _ bool) {
				w.run(w.a, script)
				k, tr := w.talk(setup{role: sender}, open), transcript{}
				for range 4 {
					for range 512 {
						k.send(tr, k.app, w.address("B:9001"))
					}
					k.send(tr, k.app, k.to)
					k.receive(tr, k.peer, nettest.Patience)
				}
				if len(tr) != 1 || !strings.Contains(tr.String(), "4× peer got") {
					w.t.Errorf("want four datagrams and no error:\n%v", tr)
				}
			})
		})
	}
}

func TestSurvivesHostUnreachable(t *testing.T) {
	both(t, dgram.Config{}, func(w *world, open opener, fast bool) {
		k := w.talk(setup{role: client}, open)
		want := k.reference(outcome{})
		w.run(w.b, `chain filter input 0 accept 'udp dport 9000 reject with icmpx host-unreachable'`)
		for end := time.Now().Add(300 * time.Millisecond); time.Now().Before(end); {
			if tr, _ := k.rounds(rounds, blocked, 0); strings.Contains(tr.String(), "cannot") {
				w.t.Fatalf("during the outage:\n%v", tr)
			}
		}
		w.run(w.b, `nft flush ruleset`)
		if e, ok := k.app.(*dgram.Endpoint); ok {
			nettest.Until(w.t, "the completion", func() bool {
				var c [1]dgram.Completion
				return e.Completions(c[:]) == 1 && cause(c[0].Err) == "no route to host"
			})
		}
		k.matches(want, outcome{way: map[bool]way{true: rings, false: kernel}[fast]})
	})
}

func TestSurvivesItsInterface(t *testing.T) {
	t.Parallel()
	for _, local := range []string{"A:7001", "ANY:7001"} {
		t.Run(local, func(t *testing.T) {
			both(t, dgram.Config{}, func(w *world, open opener, fast bool) {
				if e, ok := w.echo(open, local).(*dgram.Endpoint); ok {
					defer func() { w.t.Logf("%+v, %+v", e.Info(), e.Stats()) }()
				}
				a := w.asker("B:9000", "A:7001")
				a.served(fast)
				check(w.t, w.links[0].A.Delete())
				w.join(0)
				nettest.Until(w.t, "an answer", func() bool { return a.echoes(1, 5*quiet) == 1 })
				a.served(fast)
			})
		})
	}
}

// It runs alone, as it measures the whole process.
func TestFloodOfNewFlowsGrowsNoMemory(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		w := newWorld(t, f)
		// No state, as conntrack's table is the whole machine's.
		w.run(w.a, `chain filter input 0 drop 'udp sport != 9 udp dport 7001 accept'`)
		w.echo(endpoint(dgram.Config{}), "A:7001")
		lasting, port := w.asker("B:9000", "A:7001"), uint16(10000)
		lasting.reachesTheRings()
		flood := func(flows int) (heap uint64, descriptors int) {
			check(t, w.b.Do(func() error {
				for range flows {
					port++
					c, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(w.ip("B"), port)))
					check(t, err)
					asker{w, c, w.address("A:7001")}.echoes(1+int(port%2), nettest.Patience)
					check(t, c.Close())
				}
				return nil
			}))
			var m runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&m)
			open, err := os.ReadDir("/proc/self/fd")
			check(t, err)
			return m.HeapAlloc, len(open)
		}
		const flows, slack = 6000, 96 << 10 // 16 bytes a flow, less than its key
		heap, descriptors := flood(500)
		if h, d := flood(flows); h > heap+slack || d > descriptors+2 {
			t.Errorf("%d more flows took the heap from %d to %d bytes, and the descriptors from %d to %d", flows, heap, h, descriptors, d)
		}
		lasting.reachesTheRings()
	})
}
