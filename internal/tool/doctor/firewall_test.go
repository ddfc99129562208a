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
		"true":                            {"firewall": "no ruleset", "tc": "nothing"},
		"iptables-nft -P INPUT DROP":      {"firewall": "nftables base chains: FirewallObey", "tc": "nothing"},
		"iptables-legacy -t nat -L -n":    {"firewall": "legacy iptables", "nat": "FirewallBypass", "tc": "nothing"},
		"tc qdisc add dev veth0 root htb": {"firewall": "no ruleset", "tc": "qdisc htb"},
		"iptables-legacy -t mangle -L -n; ip rule add fwmark 1 table 7": {"firewall": "all sending", "tc": "nothing"},
	} {
		t.Run(script, func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{})
			nettest.Shell(t, p.A.Host, script)
			r := nettest.In(t, p.A.Host, func() (Report, error) { return Examine(p.A.Name) })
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
