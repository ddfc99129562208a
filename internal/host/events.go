package host

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host/ipsec"
)

// ageing bounds how long a change without a netlink event goes unseen: a
// redirect, a path MTU that expired or that another socket learned, or a link's
// IPv6 MTU.
const ageing = 5 * time.Second

var routeGroups = []int{
	unix.RTNLGRP_LINK, unix.RTNLGRP_NEIGH, unix.RTNLGRP_NEXTHOP,
	unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV4_NETCONF,
	unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE, unix.RTNLGRP_IPV6_NETCONF,
}

func (h *Host) start() (err error) {
	if h.queries, err = newQuerier(); err != nil {
		return err
	}
	routes, err := subscribe(unix.NETLINK_ROUTE, routeGroups)
	if err != nil {
		return err
	}
	h.listen(routes)
	switch policies, err := subscribe(unix.NETLINK_XFRM, []int{nl.XFRMNLGRP_POLICY, nl.XFRMNLGRP_EXPIRE}); {
	case err == nil:
		h.listen(policies)
		h.loadPolicies()
	case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE):
		return err
	case !errors.Is(err, unix.EPROTONOSUPPORT): // which is a kernel without IPsec
		h.protected = ipsec.Everyone()
	}
	h.loadRules()
	if err := h.loadNeighbours(); err != nil {
		return err
	}
	for i, f := range h.events {
		h.running.Go(func() {
			raw, _ := f.SyscallConn()
			_ = raw.Read(func(fd uintptr) bool { h.drain(i, int(fd)); return false })
		})
	}
	h.running.Go(h.upkeep)
	return nil
}

func (h *Host) listen(f *os.File) {
	h.events = append(h.events, f)
	raw, _ := f.SyscallConn()
	_ = raw.Control(func(fd uintptr) { h.eventFDs = append(h.eventFDs, int(fd)) })
}

func subscribe(protocol int, groups []int) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 1<<20)
	err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
	for _, g := range groups {
		if err == nil {
			err = unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, g)
		}
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, os.NewSyscallError("subscribe", err)
	}
	return os.NewFile(uintptr(fd), "netlink"), nil
}

func (h *Host) upkeep() {
	tick := time.NewTicker(ageing)
	defer tick.Stop()
	for {
		select {
		case <-h.stop:
			return
		case key := <-h.doubts:
			h.resolve(key)
		case <-tick.C:
			h.age()
		}
	}
}

func (h *Host) age() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.incomplete {
		h.reload()
	}
	clear(h.links)
	h.Epoch.Add(1)
}

// reload lists anew all that events keep current.
func (h *Host) reload() {
	// A failure leaves no neighbours, and the kernel socket carries on.
	h.incomplete = h.loadNeighbours() != nil
	h.loadRules()
	if len(h.events) > policyEvents {
		h.loadPolicies()
	}
}

// Sync takes in every change that the kernel has announced so far.
func (h *Host) Sync() {
	for socket, fd := range h.eventFDs {
		h.drain(socket, fd)
	}
}

// The indices of Host.events.
const (
	routeEvents = iota
	policyEvents
)

func (h *Host) drain(socket, fd int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	changed, rules, lost := false, false, false
	for {
		n, err := unix.Read(fd, h.buf)
		if errors.Is(err, unix.ENOBUFS) {
			lost = true
			continue
		}
		if err != nil {
			break
		}
		if socket == policyEvents {
			changed = true
			continue
		}
		messages, _ := syscall.ParseNetlinkMessage(h.buf[:n])
		for _, m := range messages {
			switch m.Header.Type {
			case unix.RTM_NEWNEIGH, unix.RTM_DELNEIGH, unix.RTM_GETNEIGH:
				h.neighbourEvent(m)
				continue
			case unix.RTM_NEWLINK, unix.RTM_DELLINK:
				h.linkEvent(m)
			case unix.RTM_NEWRULE, unix.RTM_DELRULE:
				rules = true
			}
			changed = true
		}
	}
	switch {
	case !changed && !lost:
		return
	case socket == policyEvents:
		h.loadPolicies()
	case lost:
		h.checkLives()
		h.reload()
	case rules:
		h.loadRules()
	}
	h.announce()
}

func (h *Host) announce() {
	clear(h.links)
	h.Epoch.Add(1)
	for c := range h.subscribers {
		select {
		case c <- struct{}{}:
		default:
		}
	}
}

func (h *Host) loadRules() {
	rules, err := dump(h, func() ([]netlink.Rule, error) { return netlink.RuleList(netlink.FAMILY_ALL) })
	// A kernel without policy routing refuses the listing.
	failed := err != nil && !errors.Is(err, unix.EOPNOTSUPP) && !errors.Is(err, unix.EAFNOSUPPORT)
	h.portRules = failed || slices.ContainsFunc(rules, func(r netlink.Rule) bool { return r.Dport != nil })
	h.incomplete = h.incomplete || failed
}

// RoutesByPort reports whether a routing rule looks at the destination port.
func (h *Host) RoutesByPort() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.portRules
}

func (h *Host) loadPolicies() {
	if err := h.Do(func() (err error) {
		h.protected, err = ipsec.Peers(netlink.XFRM_DIR_OUT)
		return err
	}); err != nil {
		h.protected, h.incomplete = ipsec.Everyone(), true
	}
}

// Protected reports whether an IPsec policy may apply to UDP sent to addr.
func (h *Host) Protected(addr netip.Addr) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.protected, func(p netip.Prefix) bool { return p.Contains(addr) })
}
