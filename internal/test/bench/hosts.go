package main

import (
	"cmp"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/internal/tool/perf/lab"
	"github.com/xdpfab/xdpfab/testenv"
)

// ruleset opens the lab's port and nothing else.
var ruleset = fmt.Sprintf(`table inet filter {
	chain open {
		ct state established,related accept
		ct state invalid drop
		udp dport %d accept
	}
	chain input { type filter hook input priority filter; policy drop; jump open; }
	chain output { type filter hook output priority filter; policy drop; jump open; }
}
`, lab.Port)

// newLab builds the hosts of a setting. base is the folder that build-base has filled.
func newLab(s setting, base string) (*lab.Lab, error) {
	o := lab.Options{Agent: agentArgs, Tuned: s.link == tuned, Segmented: s.link == segmented, IPv6: s.ipv6}
	if s.base {
		o.Receiver = filepath.Join(base, "xdpfab")
	}
	if s.baseDials {
		o.Sender = o.Receiver
	}
	l, err := lab.New(o)
	if err != nil || !s.firewall {
		return l, err
	}
	if err := cmp.Or(loadRuleset(l.Pair().A.Host), loadRuleset(l.Pair().B.Host)); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func loadRuleset(h *testenv.Host) error {
	var said strings.Builder
	nft := exec.Command("nft", "-f", "-")
	nft.Stdin, nft.Stderr = strings.NewReader(ruleset), &said
	if err := h.Start(nft); err != nil {
		return fmt.Errorf("%w: install nftables", err)
	}
	if err := nft.Wait(); err != nil {
		return fmt.Errorf("load the ruleset: %w: %s", err, &said)
	}
	return nil
}

// forgetFlows empties the listener's conntrack table, so that no run meets the
// flows of an earlier one.
func forgetFlows(p *testenv.Pair) error {
	return p.B.Host.Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) })
}

// whileRoutesChange runs fn while a route of the listener, which no peer is
// behind, comes or goes 40 times a second.
func whileRoutesChange(p *testenv.Pair, fn func() error) error {
	nl := p.B.Host.Netlink()
	route := &netlink.Route{LinkIndex: p.B.Index, Dst: &net.IPNet{IP: net.IPv4(198, 18, 200, 0), Mask: net.CIDRMask(24, 32)}, Gw: p.A.IPv4.AsSlice()}
	done := make(chan error)
	go func() { done <- fn() }()
	tick := time.NewTicker(time.Second / 40)
	defer tick.Stop()
	for present := false; ; present = !present {
		change := nl.RouteAdd
		if present {
			change = nl.RouteDel
		}
		select {
		case err := <-done:
			if present {
				err = cmp.Or(err, change(route))
			}
			return err
		case <-tick.C:
			if err := change(route); err != nil {
				return cmp.Or(<-done, fmt.Errorf("change a route: %w", err))
			}
		}
	}
}
