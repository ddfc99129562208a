// Package device describes the interfaces of the calling thread's network
// namespace. It needs no privileges and changes nothing.
package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/nic"
)

// ErrFewQueues is the Refusal of a veth that cannot take a program.
var ErrFewQueues = errors.New("the veth has fewer RX queues than its peer has TX queues")

// Interface is one interface and what it offers to AF_XDP.
type Interface struct {
	host.Link
	AltNames []string
	Loopback bool
	Subnets  []netip.Prefix // without the link-local ones, which are no common ground

	// Refusal says why it has no fast path, or is nil.
	Refusal error
	// Over is the bond that it is, or is a VLAN on, or nil. Members then has the interface
	// as each of those would carry it.
	Over    *host.Link
	Members []Interface
	// The rest describes Device, which for a VLAN is the parent, and for a bond its best member.
	Device host.Link
	fastpath.Outlook
	Features  []string // nil if the kernel does not say
	ProgramID uint32   // of an attached XDP program
}

// List describes the interface with that name or altname, or all if it is empty.
func List(name string) ([]Interface, error) {
	h, err := host.Open(context.Background())
	if err != nil {
		return nil, err
	}
	defer h.Close()
	_ = h.Refresh(context.Background()) // which fails only with its context
	var only *host.Link
	if name != "" {
		if only, err = h.LinkByName(name); err != nil {
			return nil, err
		}
	}
	links, err := host.Whole(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list the interfaces: %w", err)
	}
	addrs, err := host.Whole(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list the addresses: %w", err)
	}
	var list []Interface
	for _, l := range links {
		if only != nil && l.Attrs().Index != only.Index {
			continue
		}
		link, err := h.Link(l.Attrs().Index)
		if errors.Is(err, unix.ENODEV) && only == nil {
			continue // deleted meanwhile
		}
		if err != nil {
			return nil, err
		}
		i := describeAll(h, link, links)
		i.AltNames, i.Loopback = l.Attrs().AltNames, l.Attrs().RawFlags&unix.IFF_LOOPBACK != 0
		i.Subnets = subnets(addrs, link.Index)
		list = append(list, i)
	}
	slices.SortFunc(list, func(a, b Interface) int { return a.Index - b.Index })
	return list, nil
}

func describeAll(h *host.Host, link *host.Link, links []netlink.Link) Interface {
	var members []Interface
	for _, member := range fastpath.MembersOf(h, link) {
		members = append(members, describe(h, link, member, links))
	}
	if members == nil {
		return describe(h, link, nil, links)
	}
	best := members[0]
	for _, m := range members {
		if m.Refusal == nil && (best.Refusal != nil || m.Device.Member.Active && !best.Device.Member.Active) {
			best = m
		}
	}
	best.Over, best.Members = h.BondOf(link), members
	return best
}

func describe(h *host.Host, link, member *host.Link, links []netlink.Link) Interface {
	device, refusal := fastpath.DeviceOf(h, link, member)
	if refusal != nil {
		device = cmp.Or(member, link)
	}
	i := Interface{Link: *link, Refusal: refusal, Device: *device, Outlook: fastpath.OutlookOf(device), Features: nic.Features(device.Index)}
	i.ProgramID = programID(links, device.Index)
	switch {
	case refusal != nil:
	case i.Unfit != nil:
		i.Refusal = i.Unfit
	case i.Virtual && i.Traits.Native == nic.No:
		i.Refusal = fmt.Errorf("%s has no native XDP, and generic mode would merge datagrams on a virtual device: use the kernel path", device.Name)
		if device.Kind == "veth" { // it withdraws its features for this reason alone
			i.Refusal = ErrFewQueues
		}
	}
	return i
}

func subnets(addrs []netlink.Addr, ifindex int) (list []netip.Prefix) {
	for _, a := range addrs {
		n := a.IPNet
		if a.Peer != nil {
			n = a.Peer // the far side of a point-to-point link
		}
		if p, err := netip.ParsePrefix(n.String()); err == nil && a.LinkIndex == ifindex && !p.Addr().IsLinkLocalUnicast() {
			list = append(list, p.Masked())
		}
	}
	slices.SortFunc(list, netip.Prefix.Compare)
	return slices.Compact(list)
}

func programID(links []netlink.Link, ifindex int) uint32 {
	for _, l := range links {
		if a := l.Attrs(); a.Index == ifindex && a.Xdp != nil {
			return a.Xdp.ProgId
		}
	}
	return 0
}
