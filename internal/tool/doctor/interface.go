package doctor

import (
	"errors"
	"net/netip"
	"slices"
	"strconv"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host/device"
	"github.com/xdpfab/xdpfab/internal/host/sources"
	"github.com/xdpfab/xdpfab/internal/napi"
)

func examineInterface(i device.Interface, p process) []Finding {
	if i.Refusal != nil {
		return examineDevice(i)
	}
	list := []Finding{checkLink(i)}
	if i.Over != nil {
		list = append(list, examineBond(i, p)...)
	} else {
		list = slices.Concat(list, examineDevice(i), []Finding{checkMemory(i, p.memlock)})
	}
	// Reading the IPsec policies takes a capability, whose lack is a finding already.
	if verdicts, err := sources.For(i.Index); err == nil {
		list = append(list, checkSources(i, verdicts))
	}
	return list
}

func examineDevice(i device.Interface) []Finding {
	if errors.Is(i.Refusal, device.ErrFewQueues) {
		return []Finding{checkQueues(i)}
	}
	if i.Refusal != nil {
		return []Finding{finding("driver", Fail, "%v", i.Refusal)}
	}
	list := append(checkDriver(i), checkAttach(i), checkQueues(i), checkMTU(i), checkOtherProgram(i))
	if i.Device.Kind == "" {
		list = append(list, checkDeferral(i, napi.Deferred(i.Device.Name, i.Device.MAC)))
	}
	return list
}

func checkLink(i device.Interface) Finding {
	const check = "link"
	switch {
	case !i.Up:
		return finding(check, Fail, "down").fix("sudo ip link set %s up", advice.Quote(i.Name))
	case !i.Carrier:
		return finding(check, Fail, "no carrier: check the cable, or the other end of a veth")
	case len(i.Subnets) == 0:
		return finding(check, Warn, "up, without an address of its own").fix("sudo ip address add ADDRESS/PREFIX dev %s", advice.Quote(i.Name))
	}
	return finding(check, OK, "up")
}

// checkAttach says what an endpoint has to set to get the rings. It asks for
// no host, as the answer is for a process that holds no interface yet.
func checkAttach(i device.Interface) Finding {
	const check = "attach"
	if why := fastpath.ResetsLink(nil, &i.Device); why != nil {
		return finding(check, Warn, "%v; an endpoint that names no interface stays a socket here", why)
	}
	return finding(check, OK, "an endpoint gets the rings while it is busy, or at once with Config.Interface")
}

func checkQueues(i device.Interface) Finding {
	const check = "queues"
	tooFew := finding(check, Fail, "%v", device.ErrFewQueues)
	if i.Device.Kind == "veth" && i.Device.Parent != 0 {
		peers, err := device.List(strconv.Itoa(i.Device.Parent))
		if err == nil && len(peers) == 1 && peers[0].TXQueues > i.RXQueues {
			return tooFew.fix("sudo ethtool -L %s tx %d", advice.Quote(peers[0].Name), i.RXQueues)
		}
	}
	if i.Refusal != nil {
		return tooFew.fix("sudo ip netns exec PEER_NAMESPACE ethtool -L PEER tx %d", i.RXQueues)
	}
	return finding(check, OK, "%d RX, %d TX", i.RXQueues, i.TXQueues)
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
		return finding(check, status, "an IPsec policy, or routing rules that may not lead to the table local, leave all IPv6 sources to the kernel; see 'ip xfrm policy' and 'ip -6 rule'")
	case allRefused(netip.IPv4Unspecified()):
		return finding(check, status, "the kernel receives all IPv4: rp_filter is on with routing rules or without a route, an IPsec policy applies, or the routing rules may not lead to the table local. "+
			"Turning rp_filter off lets forged source addresses in, here and on each interface that has it only through 'all'").
			fix("sudo sysctl net/ipv4/conf/all/rp_filter=0 %s", advice.Quote("net/ipv4/conf/"+i.Name+"/rp_filter=0"))
	}
	return finding(check, OK, "neither rp_filter nor IPsec takes over the receiving")
}
