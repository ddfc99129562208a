package doctor

import (
	"errors"
	"net/netip"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host/device"
	"github.com/xdpfab/xdpfab/internal/host/nic"
	"github.com/xdpfab/xdpfab/internal/host/sources"
)

// pageMTU is about the most that drivers take for XDP in one buffer.
const pageMTU = 3000

func examineInterface(i device.Interface, p process) []Finding {
	if errors.Is(i.Refusal, device.ErrFewQueues) {
		return []Finding{checkQueues(i)}
	}
	if i.Refusal != nil {
		return []Finding{finding("driver", Fail, "%v", i.Refusal)}
	}
	list := []Finding{checkLink(i), checkDriver(i), checkQueues(i), checkMTU(i), checkOtherProgram(i), p.checkMemlock(i)}
	// Reading the IPsec policies takes a capability, whose lack is a finding already.
	if verdicts, err := sources.For(i.Index); err == nil {
		list = append(list, checkSources(i, verdicts))
	}
	return list
}

func checkLink(i device.Interface) Finding {
	const check = "link"
	switch {
	case !i.Up:
		return finding(check, Fail, "down").fix("sudo ip link set %s up", i.Name)
	case !i.Carrier:
		return finding(check, Fail, "no carrier: check the cable, or the other end of a veth")
	case len(i.Subnets) == 0:
		return finding(check, Warn, "up, without an address of its own").fix("sudo ip address add ADDRESS/PREFIX dev %s", i.Name)
	}
	return finding(check, OK, "up")
}

func checkDriver(i device.Interface) Finding {
	const check = "driver"
	switch {
	case i.Features == nil && i.Virtual:
		return finding(check, OK, "%s: native XDP is expected, though this kernel does not say", i.Driver)
	case i.Features == nil:
		return finding(check, OK, "%s: native or generic XDP; this kernel does not say which", i.Driver)
	case slices.Contains(i.Features, nic.FeatureZeroCopy) && fastpath.LosesInZeroCopy(i.Traits):
		return finding(check, OK, "%s: native XDP, in copy mode: as a module it can lose datagrams in zero-copy", i.Driver)
	case slices.Contains(i.Features, nic.FeatureZeroCopy):
		return finding(check, OK, "%s: native XDP, and it advertises zero-copy", i.Driver)
	case slices.Contains(i.Features, nic.FeatureRedirect):
		return finding(check, OK, "%s: native XDP, in copy mode", i.Driver)
	}
	return finding(check, Warn, "%s has no native XDP, which leaves the slower generic mode", i.Driver)
}

func checkQueues(i device.Interface) Finding {
	const check = "queues"
	tooFew := finding(check, Fail, "%v", device.ErrFewQueues)
	if i.Device.Kind == "veth" && i.Device.Parent != 0 {
		peers, err := device.List(strconv.Itoa(i.Device.Parent))
		if err == nil && len(peers) == 1 && peers[0].TXQueues > i.RXQueues {
			return tooFew.fix("sudo ethtool -L %s tx %d", peers[0].Name, i.RXQueues)
		}
	}
	if i.Refusal != nil {
		return tooFew.fix("sudo ip netns exec PEER_NAMESPACE ethtool -L PEER tx %d", i.RXQueues)
	}
	return finding(check, OK, "%d RX, %d TX", i.RXQueues, i.TXQueues)
}

func checkMTU(i device.Interface) Finding {
	const check = "mtu"
	var f Finding
	switch {
	case i.Device.MTU > pageMTU && slices.Contains(i.Features, nic.FeatureRedirect) && !slices.Contains(i.Features, nic.FeatureMultiBuffer):
		f = finding(check, Warn, "%d, and %s has no multi-buffer XDP: it may refuse the program", i.Device.MTU, i.Driver)
	case i.Device.MTU > i.MaxMTU:
		f = finding(check, Warn, "%d: the kernel carries packets over %d bytes", i.Device.MTU, i.MaxMTU)
	default:
		return finding(check, OK, "%d", i.MTU)
	}
	return f.fix("sudo ip link set %s mtu 1500", i.Device.Name)
}

func checkOtherProgram(i device.Interface) Finding {
	const check = "program"
	name := i.Device.Name
	if !i.Device.XDP {
		return finding(check, OK, "no XDP program is attached")
	}
	switch status, err := bpf.Inspect(i.Device.Index); {
	case err == nil:
		f := finding(check, Fail, "another xdpfab process has the fast path on %s: find it and stop it", name)
		if len(status.Rules) == 0 {
			return f.fix("sudo ss --udp --all --processes")
		}
		// By its kernel socket: `ss --xdp` needs a module that many kernels lack.
		return f.fix("sudo ss --udp --all --processes sport = :%d", status.Rules[0].Local.Port())
	case errors.Is(err, bpf.ErrNotAttached):
		return finding(check, Fail, "%s has another XDP program, with ID %d: stop its owner, or detach it", name, i.ProgramID).
			fix("sudo ip link set %s %s off", name, attachMode(i.Device.Index))
	}
	return finding(check, Fail, "%s has an XDP program already, with ID %d, which only root can identify", name, i.ProgramID).
		fix("sudo xdpfab doctor %s", i.Name)
}

// attachMode returns ip's word for how the program is attached. Plain "xdp off"
// leaves a generic one where it is.
func attachMode(ifindex int) string {
	if l, err := netlink.LinkByIndex(ifindex); err == nil && l.Attrs().Xdp != nil && l.Attrs().Xdp.AttachMode == nl.XDP_ATTACHED_SKB {
		return "xdpgeneric"
	}
	return "xdp"
}

// checkSources finds filters that leave a whole IP version to the kernel.
func checkSources(i device.Interface, verdicts *sources.Verdicts) Finding {
	const check = "sources"
	allRefused := func(unspecified netip.Addr) bool {
		for prefix, allowed := range verdicts.Prefixes {
			if allowed && prefix.Addr().Is4() == unspecified.Is4() {
				return false
			}
		}
		_, listed := verdicts.Prefixes[netip.PrefixFrom(unspecified, 0)]
		return listed
	}
	// A host that only lacks IPv4 routes still receives IPv6 on the rings.
	status := Warn
	if verdicts.Refuses(netip.IPv4Unspecified()) != "" || verdicts.Refuses(netip.IPv6Unspecified()) != "" {
		status = Fail
	}
	switch {
	case allRefused(netip.IPv6Unspecified()):
		return finding(check, status, "an IPsec policy leaves all IPv6 sources to the kernel; see 'ip xfrm policy'")
	case allRefused(netip.IPv4Unspecified()):
		return finding(check, status, "the kernel receives all IPv4: rp_filter is on with routing rules or without a route, or an IPsec policy applies").
			fix("sudo sysctl net/ipv4/conf/all/rp_filter=0 net/ipv4/conf/%s/rp_filter=0", i.Name)
	}
	return finding(check, OK, "neither rp_filter nor IPsec takes over the receiving")
}
