package main

import (
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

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
	o := lab.Options{Agent: agentArgs}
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
