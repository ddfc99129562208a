package doctor

import (
	"context"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/device"
	"github.com/xdpfab/xdpfab/internal/host/netfilter"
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
	if state.Ruleset == "" {
		return []Finding{finding(check, OK, "no ruleset and no NAT, so FirewallObey and FirewallBypass do the same")}
	}
	status, obeying := Warn, "moves a flow to AF_XDP once the kernel has let it through"
	switch {
	case state.Blind != "":
		status, obeying = Fail, "takes the kernel path, or under PathXDP fails to open, as "+state.Blind
	case state.Reroutes:
		obeying = "receives a flow by AF_XDP once the kernel has let it through, and leaves all sending to the kernel, " +
			"as a rule may give a datagram another route or destination"
	}
	list := []Finding{finding(check, status, "%s: %s %s; %s opens the port whatever the rules say", state.Ruleset, obey, obeying, bypass)}
	if f.watcher.NAT() {
		list = append(list, finding("nat", Warn, "there are NAT chains: %s leaves each translated flow to the kernel; %s sends and receives untranslated", obey, bypass))
	}
	return list
}

func (f firewall) checkTC(i device.Interface) []Finding {
	const check = "tc"
	link, err := f.host.Link(i.Index)
	if err != nil || i.Refusal != nil {
		return nil // it is gone, or gets no AF_XDP with any setting
	}
	if why := f.watcher.Shaping(link); why != "" {
		return []Finding{finding(check, Fail, "%s: %s takes the kernel path here, or under PathXDP fails to open; %s gets AF_XDP", why, obey, bypass)}
	}
	return []Finding{finding(check, OK, "nothing filters or shapes")}
}
