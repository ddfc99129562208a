package doctor

import (
	"slices"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestFirewallFindings(t *testing.T) {
	for script, want := range map[string]map[string]string{
		"true":                       {"firewall": "no ruleset", "tc": "nothing"},
		"iptables-nft -P INPUT DROP": {"firewall": "nftables rules: FirewallObey", "tc": "nothing"},
		"iptables-nft -t nat -A POSTROUTING -j MASQUERADE": {"firewall": "nftables", "nat": "FirewallBypass", "tc": "nothing"},
		"tc qdisc add dev veth0 root htb":                  {"firewall": "no ruleset", "tc": "qdisc htb"},
		"iptables-legacy -P INPUT DROP":                    {"firewall": "legacy table filter", "tc": "nothing"},
	} {
		t.Run(script, func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{})
			nettest.Shell(t, p.A.Host, script)
			r := nettest.In(t, p.A.Host, func() (Report, error) { return Examine(p.A.Name, 0) })
			got := map[string]string{}
			for _, f := range slices.Concat(r.Host, r.Interfaces[0].Findings) {
				got[f.Check] = f.Detail
			}
			for _, check := range []string{"firewall", "nat", "tc"} {
				if !strings.Contains(got[check], want[check]) || (got[check] == "") != (want[check] == "") {
					t.Errorf("%s: got %q, want %q", check, got[check], want[check])
				}
			}
		})
	}
}

func TestPortFindings(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	expect := func(script string, status Status, detail string) (f Finding) {
		t.Helper()
		nettest.Shell(t, p.A.Host, script)
		findings := nettest.In(t, p.A.Host, func() (Report, error) { return Examine(p.A.Name, 53) }).Interfaces[0].Findings
		for _, f = range findings[len(findings)-2:] {
			if f.Status != status || !strings.Contains(f.Detail, detail) {
				t.Errorf("after %s: got %+v, want %s and %q", script, f, status, detail)
			}
		}
		return f
	}
	expect("true", OK, "first datagram")
	tracked := expect(`nft 'table inet t { chain in { type filter hook input priority 0; policy drop; ct state established accept; udp dport 53 accept; }; }'`,
		Warn, "conntrack tracks them")
	expect("nft insert rule inet t in ct state new log", Warn, "for a new one the rule")
	expect("nft 'flush chain inet t in; add rule inet t in ct state established accept; add rule inet t in udp dport 53 accept'", Warn, "tracks")
	expect(strings.TrimPrefix(tracked.Fix, "sudo "), OK, "first datagram")
	expect("nft insert rule inet t in udp dport 53 limit rate over 9/second drop", Warn, "chain in of table inet t has `limit`")
	expect("nft 'add chain inet t out { type filter hook output priority 0; policy drop; }'", Fail, "policy of chain out")
}
