package parity

import (
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

func TestRulesThatTellDatagramsApart(t *testing.T) {
	const short, long, pairs = 20, 600, 100
	for name, rule := range map[string]string{
		"length, in":  `chain filter input 0 accept 'udp dport 7001 udp length > 512 drop'`,
		"length, out": `chain filter output 0 accept 'ct state established udp length > 512 drop'`,
		"payload":     `chain filter prerouting 0 accept 'udp dport 7001 @th,4000,8 0 drop'`,
	} {
		t.Run(name, func(t *testing.T) {
			both(t, dgram.Config{}, func(w *world, open opener, _ bool) {
				w.run(w.a, rule)
				w.echo(open, "A:7001")
				peer := nettest.ListenUDP(w.t, w.b, w.address("B:9000"))
				for range pairs {
					for _, size := range []int{long, short} {
						_, err := peer.WriteToUDPAddrPort(make([]byte, size), w.address("A:7001"))
						check(w.t, err)
					}
					if got, _ := nettest.Read(w.t, peer); len(got) != short {
						w.t.Fatalf("%d bytes passed", len(got))
					}
				}
			})
		})
	}
}

func TestNamedCounterCountsAll(t *testing.T) {
	both(t, dgram.Config{}, func(w *world, open opener, _ bool) {
		w.run(w.a, `nft 'table inet t { counter c {}; }'; chain filter input 0 accept 'udp dport 7001 counter name c'`)
		w.echo(open, "A:7001")
		w.asker("B:9000", "A:7001").echoes(200, nettest.Patience)
		if got := w.run(w.a, `nft list counter inet t c`); !strings.Contains(got, "packets 200 ") {
			w.t.Error(got)
		}
	})
}

func TestDeletingItsEntryStopsAFlow(t *testing.T) {
	eachWorld(t, func(w *world) {
		w.run(w.a, stateful)
		w.echo(endpoint(dgram.Config{}), "A:7001")
		a := w.asker("B:9000", "A:7001")
		a.reachesTheRings()
		// A reply that is under way at the flush must not make a new entry, as a socket's would too.
		w.run(w.a, `nft 'flush chain inet t input; add rule inet t input ct state established accept'
			chain filter output 0 accept 'udp sport 7001 ct state new drop'`)
		a.reachesTheRings()
		check(w.t, w.a.Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }))
		a.getsBlocked()
	})
}

const notrack = `chain filter prerouting -300 accept 'udp dport 7001 fib daddr type local notrack'
	chain filter output -300 accept 'udp sport 7001 notrack'
`

func TestOneQuestionFlowsTakeTheRings(t *testing.T) {
	for name, script := range map[string]string{
		"empty chains": `chain filter input 0 accept; chain filter output 0 accept`,
		"fail2ban":     `nft "table inet t { set bans { typeof $NF saddr; elements = { $FAR }; }; }"; chain filter input -1 accept "udp dport 7001 $NF saddr @bans reject"`,
		"ufw":          ufw + notrack,
		"firewalld":    firewalld + notrack,
		"docker":       docker + notrack,
	} {
		t.Run(name, func(t *testing.T) {
			eachWorld(t, func(w *world) {
				w.run(w.a, script)
				w.echo(endpoint(dgram.Config{}), "ANY:7001")
				w.asker("B:9000", "A:7001").reachesTheRings()
				before := nettest.Counters(w.t, w.a)
				for range 20 {
					w.asker("B:0", "A:7001").echoes(1, nettest.Patience)
				}
				if after := nettest.Counters(w.t, w.a); after != before {
					w.t.Errorf("the kernel's counters went from %+v to %+v", before, after)
				}
			})
		})
	}
}

func TestSocketsOwnIPsecPolicy(t *testing.T) {
	t.Parallel()
	w := newWorld(t, nettest.IPv4)
	e := w.echo(endpoint(dgram.Config{}), "A:7001").(*dgram.Endpoint)
	a := w.asker("B:9000", "A:7001")
	a.reachesTheRings()
	block := nl.XfrmUserpolicyInfo{Dir: uint8(netlink.XFRM_DIR_OUT), Action: uint8(netlink.XFRM_POLICY_BLOCK)}
	block.Sel.Family = unix.AF_INET
	check(t, e.Control(func(fd uintptr) {
		check(t, unix.SetsockoptString(int(fd), unix.SOL_IP, unix.IP_XFRM_POLICY, string(block.Serialize())))
	}))
	a.isBlocked()
}

func TestBansComeAndGoOnAnOpenPort(t *testing.T) {
	eachWorld(t, func(w *world) {
		w.run(w.a, `nft "table inet t { set bans { typeof $NF saddr; elements = { $FAR }; }; }"; chain filter input 0 accept "$NF saddr @bans drop"`)
		w.echo(endpoint(dgram.Config{}), "ANY:7001")
		near, far := w.asker("B:9000", "A:7001"), w.asker("FAR:9000", "A:7001")
		near.reachesTheRings()
		far.isBlocked()
		w.run(w.a, `nft "delete element inet t bans { $FAR }; add element inet t bans { $B }"`)
		far.reachesTheRings()
		near.isBlocked()
		w.run(w.a, `nft flush ruleset`)
		near.reachesTheRings()
	})
}
