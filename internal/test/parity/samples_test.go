package parity

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// eachUser runs fn on an echo server of root's, and on one with the documented capabilities.
func eachUser(t *testing.T, script string, fn func(asker)) {
	t.Parallel()
	t.Run("root", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t, nettest.IPv6)
		w.run(w.a, script)
		w.echo(endpoint(dgram.Config{}), "A:7001")
		fn(w.asker("B:9000", "A:7001"))
	})
	t.Run("user", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t, nettest.IPv4)
		w.run(w.a, script)
		fn(w.spawn(capableUser()))
	})
}

// Each of these rules lets 20 of a flow's datagrams through, and no more.
func TestRulesThatCount(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"limit":  `chain filter input 0 accept 'udp dport 7001 limit rate over 1/hour burst 20 packets drop'`,
		"quota":  `[ $NF = ip ] && size=92 || size=112; chain filter input 0 accept "udp dport 7001 quota over $((20 * size)) bytes drop"`,
		"recent": `$IPT -A INPUT -p udp -m recent --rcheck --hitcount 20 -j DROP; $IPT -A INPUT -p udp -m recent --set`,
		"the other direction's packets": `net netfilter/nf_conntrack_acct 1
			chain filter input 0 accept 'udp dport 7001 ct reply packets >= 20 drop'`,
	} {
		t.Run(name, func(t *testing.T) {
			eachUser(t, script, func(a asker) {
				for range 20 {
					a.echoes(1, nettest.Patience)
					time.Sleep(brief) // time for an admission
				}
				a.isBlocked()
			})
		})
	}
}

func TestMarkThatTheOtherDirectionSets(t *testing.T) {
	eachUser(t, `chain filter input 0 accept 'udp length > 512 ct mark set 1'; chain filter output 0 accept 'ct mark 1 drop'`, func(a asker) {
		for range 20 {
			a.echoes(1, nettest.Patience)
			time.Sleep(brief)
		}
		_, err := a.peer.WriteToUDPAddrPort(make([]byte, 600), a.to)
		check(a.t, err)
		a.isBlocked()
	})
}

// This is fail2ban's action iptables-ipset. Nothing announces a ban.
func TestBanInAnIPSet(t *testing.T) {
	eachUser(t, "", func(a asker) {
		family := map[nettest.Family]uint8{nettest.IPv4: unix.AF_INET, nettest.IPv6: unix.AF_INET6}[a.family]
		check(a.t, a.a.Do(func() error {
			return netlink.IpsetCreate("bans", "hash:ip", netlink.IpsetCreateOptions{Family: family})
		}))
		a.run(a.a, `$IPT -A INPUT -p udp --dport 7001 -m set --match-set bans src -j REJECT`)
		a.echoes(200, nettest.Patience)
		check(a.t, a.a.Do(func() error { return netlink.IpsetAdd("bans", &netlink.IPSetEntry{IP: a.ip("B").AsSlice()}) }))
		a.isBlocked()
	})
}

func TestElementOfAnAllowListExpires(t *testing.T) {
	const script = `nft "table inet t { set guests { typeof $NF saddr; flags timeout; elements = { $B }; }; }"
		chain filter input 0 drop "$NF saddr @guests accept"`
	eachUser(t, script, func(a asker) {
		a.run(a.a, `nft "flush set inet t guests; add element inet t guests { $B timeout 200ms }"`)
		for end := time.Now().Add(250 * time.Millisecond); time.Now().Before(end); {
			a.echoes(1, brief)
		}
		a.peer = nettest.ListenUDP(a.t, a.b, a.address("B:9001")) // which has no late answer waiting
		a.isBlocked()
	})
}

func TestOpenPortFollowsTheReversePath(t *testing.T) {
	eachWorld(t, func(w *world) {
		w.run(w.a, notrack+`nft add rule inet t prerouting fib saddr . iif oif missing drop`)
		w.echo(endpoint(dgram.Config{}), "ANY:7001")
		near, far := w.asker("B:9000", "A:7001"), w.asker("FAR:9000", "A:7001")
		far.reachesTheRings()
		w.run(w.a, `$IP route add $FARNET via $B1`)
		far.getsBlocked()
		near.reachesTheRings()
		w.run(w.a, `$IP route del $FARNET`)
		far.reachesTheRings()
	})
}

func TestOpenPortSendsNothingToABannedPeer(t *testing.T) {
	eachWorld(t, func(w *world) {
		w.run(w.a, `chain filter output 0 accept "$NF daddr $FARNET drop"`)
		w.echo(endpoint(dgram.Config{}), "ANY:7001")
		w.asker("B:9000", "A:7001").reachesTheRings()
		w.asker("FAR:9000", "A:7001").isBlocked()
	})
}

// Each answer comes from a new port, which only the helper's expectation opens.
func TestTenFilesByTFTP(t *testing.T) {
	both(t, dgram.Config{}, func(w *world, open opener, _ bool) {
		w.run(w.a, closed+`nft 'table inet t { ct helper tftp { type "tftp" protocol udp; }; }'
			chain filter output 0 accept 'udp dport 69 ct helper set "tftp"'`)
		client, server := open(w, w.address("A:7001"), netip.AddrPort{}), nettest.ListenUDP(w.t, w.b, w.address("B:69"))
		send := func(c conn, operation uint16, body string, to netip.AddrPort) {
			_, err := c.WriteToUDPAddrPort(append(binary.BigEndian.AppendUint16(nil, operation), body...), to)
			check(w.t, err)
		}
		const request, data, acknowledgement = 1, 3, 4
		for file := range 10 {
			send(client, request, fmt.Sprintf("file%d\x00octet\x00", file), w.address("B:69"))
			_, asking := nettest.Read(w.t, server)
			transfer := nettest.ListenUDP(w.t, w.b, w.address("B:0"))
			for range 5 {
				send(transfer, data, "block", asking)
				check(w.t, client.SetReadDeadline(time.Now().Add(nettest.Patience)))
				_, from, err := client.ReadFromUDPAddrPort(make([]byte, 64))
				check(w.t, err)
				send(client, acknowledgement, "01", from)
				nettest.Read(w.t, transfer)
			}
		}
	})
}

func TestAnswersGoOnAfterAFlush(t *testing.T) {
	both(t, dgram.Config{}, func(w *world, open opener, fast bool) {
		w.run(w.a, closed)
		k := w.talk(setup{role: client}, open)
		want := k.reference(outcome{})
		k.matches(want, outcome{way: map[bool]way{true: rings, false: kernel}[fast]})
		check(w.t, w.a.Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }))
		// As on a socket, the answer that is under way when the flush takes effect may be lost.
		lost := 0
		for end := time.Now().Add(200 * time.Millisecond); time.Now().Before(end); {
			if _, complete := k.rounds(1, answered, time.Second); !complete {
				lost++
			}
		}
		if lost > 1 {
			w.t.Errorf("%d answers were lost", lost)
		}
		k.matches(want, outcome{way: map[bool]way{true: rings, false: kernel}[fast]})
	})
}

// It runs alone, as it measures the whole process.
func TestClosedEndpointsLeaveNoMemory(t *testing.T) {
	w := newWorld(t, nettest.IPv4)
	w.run(w.a, stateful)
	w.echo(endpoint(dgram.Config{}), "A:7001")
	w.asker("B:9000", "A:7001").reachesTheRings()
	peer := nettest.Echo(t, w.b, w.address("B:9001"))
	heapAfter := func(c dgram.Config, endpoints int) uint64 {
		check(t, w.a.Do(func() error {
			for range endpoints {
				e, err := c.Dial(t.Context(), "udp", peer.String())
				check(t, err)
				for range 3 { // which asks for admission
					_, err = e.Write(nil)
					check(t, err)
				}
				check(t, e.Close())
			}
			return nil
		}))
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // for what pools hold
		runtime.ReadMemStats(&m)
		return m.HeapAlloc
	}
	named := dgram.Config{Interface: "veth0"}
	before := heapAfter(named, 1)
	for name, after := range map[string]uint64{"2,000 quiet": heapAfter(dgram.Config{}, 2000), "40 named": heapAfter(named, 40)} {
		if after > before+1<<20 {
			t.Errorf("%s endpoints took the heap from %d to %d bytes", name, before, after)
		}
	}
}

// An idle endpoint stops looking for what nothing announces.
func TestFirstDatagramAfterAPause(t *testing.T) {
	t.Parallel()
	for name, ban := range map[string]string{"no ban": "", "in": `$LEGACY -P INPUT DROP`, "out": `$LEGACY -P OUTPUT DROP`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, nettest.IPv4)
			e := w.echo(endpoint(dgram.Config{}), "A:7001").(*dgram.Endpoint)
			a := w.asker("B:9000", "A:7001")
			time.Sleep(2500 * time.Millisecond)
			if info := e.Info(); info.Path != dgram.PathXDP {
				t.Errorf("idle, it has %+v", info)
			}
			if ban == "" {
				a.reachesTheRings()
				return
			}
			w.run(w.a, ban)
			time.Sleep(100 * time.Millisecond)
			if name == "out" {
				_, _ = e.WriteToUDPAddrPort(nil, w.address("B:9000")) // which the asker would take for an answer
			}
			a.isBlocked()
		})
	}
}
