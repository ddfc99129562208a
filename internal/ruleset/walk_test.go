//go:build linux

package ruleset

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func load(t testing.TB, h *testenv.Host, script string) *Ruleset {
	t.Helper()
	nettest.Shell(t, h, script)
	r, err := Parse(nettest.In(t, h, Read))
	nettest.Check(t, err)
	return r
}

var query = Flow{
	Inbound: true, Local: netip.MustParseAddrPort("198.18.0.1:53"), Peer: netip.MustParseAddrPort("198.18.0.2:9000"),
	Link: 7, LinkName: "veth0", Entry: Entry{Exists: true, Inbound: true, Status: Confirmed},
}

const objects = `ct timeout slow { protocol udp; l3proto ip; policy = { replied: 900 }; }
	counter seen {}; set bans { type ipv4_addr; flags timeout; elements = { 198.18.0.66 timeout 1h }; }
	set guests { type ipv4_addr; flags timeout; elements = { 198.18.0.2 timeout 1h }; }
	set met { type ipv4_addr; flags dynamic; }; set counted { type ipv4_addr; counter; elements = { 198.18.0.2 }; }`

func inputRules(rules string) string {
	return fmt.Sprintf("nft 'flush ruleset; table inet t { %s\nchain in { type filter hook input priority 0; %s; }; }'", objects, rules)
}

func outputRules(rules string) string {
	return fmt.Sprintf("; nft 'table inet t { chain out { type filter hook output priority 0; %s; }; }'", rules)
}

// These are the obstacles that delivery does not show, and proofs that must not get lost.
func TestObstacles(t *testing.T) {
	h := nettest.Host(t)
	for script, want := range map[string]string{
		inputRules("counter; udp length > 512 accept"):                          "",
		inputRules("udp dport 54 log; ip saddr @bans drop"):                     "",
		inputRules("udp dport 53 ct mark set 0"):                                "",
		inputRules("udp dport 53 log"):                                          "in chain in of table inet t has `log`",
		inputRules("counter name seen"):                                         "`name seen`",
		inputRules("quota over 1 mbytes drop"):                                  "`quota`",
		inputRules("ip saddr @guests accept; drop"):                             "may drop",
		inputRules("ip saddr @met drop"):                                        "which rules change",
		inputRules("add @met { ip saddr }"):                                     "`dynset`",
		inputRules("ip saddr @counted accept"):                                  "count or limit",
		inputRules("ct mark set 1"):                                             "conntrack entry",
		inputRules("ct packets > 5 accept"):                                     "`ct packets`",
		inputRules("ip dscp set 4"):                                             "`payload set`",
		inputRules("meta hour 01:00-02:00 drop"):                                "may drop",
		inputRules("ct state new accept; drop"):                                 "may drop",
		inputRules("ct state established accept; policy drop"):                  "the policy of chain in",
		inputRules("counter") + outputRules("ct bytes > 900 drop"):              "in chain out of table inet t may count or time",
		inputRules("counter") + outputRules("tcp dport 80 ct bytes > 900 drop"): "",
		inputRules("counter") + "; iptables-nft -A OUTPUT -m connbytes --connbytes 9 --connbytes-dir both --connbytes-mode packets -j DROP": "may count or time",
		inputRules("ct mark 1 drop") + outputRules("udp length > 512 ct mark set 1"):                                                        "the other direction may change",
		inputRules("ct mark 1 drop") + outputRules("udp sport 54 ct mark set 1"):                                                            "",
		inputRules("counter") + outputRules(`ct timeout set "slow"`):                                                                        "may count or time",
		"nft flush ruleset; iptables-nft -A INPUT -j LOG":                                                                                   "`LOG`",
		"nft flush ruleset; iptables-nft -A FORWARD -j DROP":                                                                                "",
		"nft flush ruleset; iptables-nft -t nat -A INPUT -j LOG":                                                                            "`LOG`",
	} {
		if got := load(t, h, script).Walk(query).Obstacle; !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s\ngot %q, want %q", script, got, want)
		}
	}
}

// A corpus entry is messages, each after its kind and two bytes of length.
func FuzzParse(f *testing.F) {
	h := nettest.Host(f)
	nettest.Shell(f, h, inputRules(`ip saddr . udp dport { 198.18.0.0/24 . 1-99 } ct state new meta mark set udp sport map { 1-9 : 2 }
		ip saddr { 198.19.0.0/16, 198.18.9.9 } drop; udp dport vmap { 53 : accept, * : drop }`)+"; iptables-nft -A INPUT -p udp -m multiport --ports 1:9 -m conntrack --ctstate NEW -j MARK --set-mark 1")
	var seed []byte
	for _, m := range nettest.In(f, h, Read) {
		seed = append(native.AppendUint16(append(seed, m.Kind), uint16(len(m.Body))), m.Body...)
	}
	f.Add(seed)
	f.Fuzz(func(_ *testing.T, b []byte) {
		var messages []Message
		for len(b) >= 3 {
			end := min(3+int(native.Uint16(b[1:])), len(b))
			messages = append(messages, Message{b[0], b[3:end]})
			b = b[end:]
		}
		if r, err := Parse(messages); err == nil {
			r.Walk(query)
			r.Survey(Flow{Inbound: true, Local: query.Local, Peer: anyOf(query.Peer)})
			r.Walk(Flow{Local: netip.MustParseAddrPort("[::]:53"), Peer: netip.MustParseAddrPort("[::]:0")})
		}
	})
}

// BenchmarkChange is the work that follows a change: reading, parsing and the survey of a port.
func BenchmarkChange(b *testing.B) {
	for name, c := range map[string]struct {
		count int
		line  string
	}{
		"rules":    {10_000, "add rule inet t in ip saddr 198.19.%d.%d udp dport 53 counter drop"},
		"elements": {100_000, "add element inet t s { 2001:db8::%d:%d:%d }"},
	} {
		b.Run(name, func(b *testing.B) {
			h := nettest.Host(b)
			nettest.Shell(b, h, inputRules("counter")+"; nft 'add set inet t s { type ipv6_addr; }'")
			nettest.Shell(b, h, fmt.Sprintf(`awk 'BEGIN { for (i = 0; i < %d; i++) printf "%s\n", i %% 250, i / 250 %% 250, i / 62500 }' | nft -f -`, c.count, c.line))
			for b.Loop() {
				r, err := Parse(nettest.In(b, h, Read))
				nettest.Check(b, err)
				r.Survey(Flow{Inbound: true, Local: query.Local, Peer: anyOf(query.Peer)})
			}
		})
	}
}

func TestSurveySinglesOutBannedPeers(t *testing.T) {
	h, port := nettest.Host(t), query
	port.Peer, port.Entry = anyOf(port.Peer), Entry{}
	const closed = "not open"
	for rules, want := range map[string]string{
		"ip saddr @bans reject":                                   "[198.18.0.66/32]",
		"udp dport 22 ip saddr @bans drop":                        "[]",
		"ip saddr 198.19.0.0/16 drop; ip saddr 198.18.4.0/22 log": "[198.18.4.0/22 198.19.0.0/16]",
		"ip saddr { 198.18.0.3-198.18.0.7, 240.0.0.0/4 } drop":    "[198.18.0.3/32 198.18.0.4/30 240.0.0.0/4]",
		"ip saddr 198.19.0.0/16 accept; ip saddr 198.18.0.9 drop": "[198.18.0.9/32]",
		"ip saddr != 198.18.0.9 drop":                             closed,
		"ip saddr != @bans drop":                                  closed,
		"ip saddr & 0.0.0.255 == 0.0.0.9 drop":                    closed,
		"ip saddr 198.18.0.9 accept; policy drop":                 closed,
		"limit rate 9/second ip saddr 198.18.0.9 drop":            closed,
	} {
		a := load(t, h, inputRules(rules)).Survey(port)
		got := closed
		if a.Open {
			got = fmt.Sprint(a.Except)
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", rules, got, want)
		}
	}
}

// The kernel deletes such a table without an event when its owner ends.
func TestNoProofRestsOnAnOwnedTable(t *testing.T) {
	h := nettest.Host(t)
	nettest.Shell(t, h, inputRules("meta mark != 1 drop"))
	newLoader(t, h).load(t, "table inet owned { flags owner; chain c { type filter hook prerouting priority 0; meta mark set 1; }; }\n")
	if got := load(t, h, "true").Walk(query).Obstacle; !strings.Contains(got, "may drop") {
		t.Errorf("got %q", got)
	}
}

func TestStraysAreThePeersThatNoRouteLeadsBackTo(t *testing.T) {
	const link = 1
	g := rand.New(rand.NewPCG(1, 0))
	for range 300 {
		routes := Routes{Main: map[netip.Prefix]int{}}
		for range g.IntN(12) {
			routes.Main[netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(g.Uint32())}), g.IntN(9)).Masked()] = g.IntN(3)
		}
		a := Access{Open4: true, Except: outermost(routes.strays(link, netip.IPv4Unspecified()))}
		for first := range 256 {
			peer, by := netip.AddrFrom4([4]byte{byte(first), 0, 0, 9}), 0
			for bits := range 9 {
				if l, found := routes.Main[netip.PrefixFrom(peer, bits).Masked()]; found {
					by = l
				}
			}
			if a.Opens(peer) != (by == link) {
				t.Fatalf("%v is routed through %d by %v, and the strays are %v", peer, by, routes.Main, a.Except)
			}
		}
	}
}
