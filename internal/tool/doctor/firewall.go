package doctor

import (
	"cmp"
	"context"
	"net/netip"
	"strings"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/device"
	"github.com/xdpfab/xdpfab/internal/host/netfilter"
	"github.com/xdpfab/xdpfab/internal/ruleset"
)

// The two values of Config.Firewall, as the findings name them.
const (
	obey   = "FirewallObey, the default,"
	bypass = "FirewallBypass"
)

// firewall reads the rules as an endpoint does. A finding fails where an endpoint
// with the default Config would take the kernel path.
type firewall struct {
	host    *host.Host
	watcher *netfilter.Watcher
}

func openFirewall() (f firewall, err error) {
	if f.host, err = host.Open(context.Background()); err != nil {
		return f, err
	}
	if f.watcher, err = netfilter.Open(f.host); err != nil {
		f.host.Close()
	}
	return f, err
}

func (f firewall) close() {
	f.watcher.Close()
	f.host.Close()
}

func (f firewall) findings() []Finding {
	const check = "firewall"
	state := f.watcher.State()
	if f.host.Rules().ByUser {
		state.Blind = netfilter.ByUser
	}
	switch {
	case state.Blind != "":
		found := finding(check, Fail, "%s: %s takes the kernel path, or under PathXDP fails to open; %s gets AF_XDP", state.Blind, obey, bypass)
		if strings.Contains(state.Blind, "CAP_DAC_READ_SEARCH") {
			found = found.fix("sudo setcap cap_net_raw,cap_net_admin,cap_bpf,cap_dac_read_search+ep PROGRAM")
		}
		return []Finding{found}
	case state.Ruleset == "":
		return []Finding{finding(check, OK, "no ruleset and no NAT, so FirewallObey and FirewallBypass do the same")}
	}
	list := []Finding{finding(check, Warn, "%s: %s gives AF_XDP the flows that they are proven to accept, which --port shows; %s opens the port whatever they say",
		state.Ruleset, obey, bypass)}
	if state.Rules != nil && state.Rules.NAT() {
		list = append(list, finding("nat", Warn, "there are NAT chains: %s leaves each translated flow to the kernel; %s sends and receives untranslated", obey, bypass))
	}
	return list
}

func (f firewall) checkLink(i device.Interface, port uint16) []Finding {
	link, err := f.host.Link(i.Index)
	if err != nil || i.Refusal != nil {
		return nil // it is gone, or gets no AF_XDP with any setting
	}
	list := []Finding{f.checkTC(link)}
	if state := f.watcher.State(); port != 0 && state.Blind == "" {
		list = append(list, f.checkPort(state.Rules, link, port)...)
	}
	return list
}

func (f firewall) checkTC(link *host.Link) Finding {
	const check = "tc"
	if why := f.watcher.Shaping(link); why != "" {
		return finding(check, Fail, "%s: %s takes the kernel path here, or under PathXDP fails to open; %s gets AF_XDP", why, obey, bypass)
	}
	return finding(check, OK, "nothing filters or shapes")
}

// checkPort has a finding for each family. They fail only if the rings could carry neither.
func (f firewall) checkPort(rules *ruleset.Ruleset, link *host.Link, port uint16) (list []Finding) {
	for _, wildcard := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		flow := ruleset.Flow{
			Local: netip.AddrPortFrom(wildcard, port), Peer: netip.AddrPortFrom(wildcard, 0),
			Link: link.Index, LinkName: link.Name, Stacked: netfilter.Stacked(link), MarksRoute: f.host.Rules().ByMarkOrTOS,
			Routes: f.watcher.State().Routes,
		}
		list = append(list, judgePort(cmp.Or(rules, new(ruleset.Ruleset)), flow))
	}
	if list[0].Status != list[1].Status {
		for i := range list {
			if list[i].Status == Fail {
				list[i].Status = Warn
			}
		}
	}
	return list
}

func judgePort(rules *ruleset.Ruleset, flow ruleset.Flow) Finding {
	check := "port, IPv4"
	if flow.Local.Addr().Is6() {
		check = "port, IPv6"
	}
	out := rules.Survey(flow)
	flow.Inbound = true
	in := rules.Survey(flow)
	switch {
	case in.Obstacle != "" && out.Obstacle != "":
		return finding(check, Fail, "the kernel has to carry it, as %s, and %s", in.Obstacle, out.Obstacle)
	case in.Obstacle != "":
		return finding(check, Warn, "the kernel has to receive, as %s", in.Obstacle)
	case out.Obstacle != "":
		return finding(check, Warn, "the kernel has to send, as %s", out.Obstacle)
	case in.Open && out.Open:
		return finding(check, OK, "the rings may carry it from a flow's first datagram")
	}
	const lasting = "the rings may carry lasting flows, but no short ones, as "
	first := flow
	first.Entry = ruleset.Entry{Exists: true, Inbound: true, Status: ruleset.Confirmed | ruleset.SrcNATDone | ruleset.DstNATDone}
	if why := rules.Survey(first).Hindrance; why != "" { // which notrack might only evade
		return finding(check, Warn, "the rings may carry lasting flows that the rules accept, but for a new one %s", why)
	}
	flow.Untracked = true
	in = rules.Survey(flow)
	flow.Inbound = false
	if out = rules.Survey(flow); !in.Open || !out.Open {
		return finding(check, Warn, lasting+"even under notrack %s", cmp.Or(in.Hindrance, out.Hindrance))
	}
	return finding(check, Warn, lasting+"conntrack tracks them. With these two rules the rings carry all. "+
		"The port then has no NAT, and ICMP errors about it no longer count as related").
		fix("sudo nft 'table inet notrack_%d { chain in { type filter hook prerouting priority raw; udp dport %[1]d fib daddr type local notrack; }; "+
			"chain out { type filter hook output priority raw; udp sport %[1]d notrack; }; }'", flow.Local.Port())
}
