package host

import (
	"errors"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host/ipsec"
)

// burstPause separates two signals of Host.Changed. One command often makes many
// events, and each signal wakes every endpoint.
const burstPause = 5 * time.Millisecond

var routeGroups = []int{
	unix.RTNLGRP_LINK, unix.RTNLGRP_NEIGH, unix.RTNLGRP_NEXTHOP,
	unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV4_NETCONF,
	unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE, unix.RTNLGRP_IPV6_NETCONF,
}

// events are the sockets on which the kernel announces changes.
type events struct {
	subscriptions []*subscription
	// hasPolicies says that IPsec policies are among them. Where they exist and
	// may not be read, hiddenPolicies is set.
	hasPolicies, hiddenPolicies bool
	syncs                       []func() // one for each subscription, made once so that Sync allocates nothing
	announced                   chan struct{}
	buf                         []byte // guarded by Host.mu
}

type subscription struct {
	protocol int
	file     *os.File
	raw      syscall.RawConn
}

func (e *events) open() error {
	e.announced, e.buf = make(chan struct{}, 1), make([]byte, 32<<10)
	if err := e.subscribe(unix.NETLINK_ROUTE, routeGroups); err != nil {
		return err
	}
	err := e.subscribe(unix.NETLINK_XFRM, []int{nl.XFRMNLGRP_POLICY, nl.XFRMNLGRP_EXPIRE})
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
		return err
	}
	// EPROTONOSUPPORT is a kernel without IPsec.
	e.hasPolicies, e.hiddenPolicies = err == nil, err != nil && !errors.Is(err, unix.EPROTONOSUPPORT)
	return nil
}

func (e *events) subscribe(protocol int, groups []int) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return os.NewSyscallError("socket", err)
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
		return os.NewSyscallError("subscribe", err)
	}
	s := &subscription{protocol: protocol, file: os.NewFile(uintptr(fd), "netlink")}
	s.raw, _ = s.file.SyscallConn()
	e.subscriptions = append(e.subscriptions, s)
	return nil
}

func (e *events) close() {
	for _, s := range e.subscriptions {
		_ = s.file.Close()
	}
}

// start runs the goroutines, which end with the last Close.
func (h *Host) start() {
	if h.events.hasPolicies {
		h.IPsec.Follow()
	}
	if h.events.hiddenPolicies {
		h.protected = ipsec.Everyone()
	}
	for _, s := range h.events.subscriptions {
		drain := func(fd uintptr) {
			for h.takeEvent(s.protocol, int(fd)) {
			}
		}
		h.events.syncs = append(h.events.syncs, func() { _ = s.raw.Control(drain) })
		go func() { _ = s.raw.Read(func(fd uintptr) bool { drain(fd); return false }) }()
	}
	go h.signalChanges()
	go h.read()
}

// Sync takes in every change that the kernel has announced so far.
func (h *Host) Sync() {
	for _, drain := range h.events.syncs {
		drain()
	}
}

// takeEvent reports whether there may be another.
func (h *Host) takeEvent(protocol, fd int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	n, err := unix.Read(fd, h.events.buf)
	lost := errors.Is(err, unix.ENOBUFS)
	switch {
	case err != nil && !lost:
		return false
	case protocol == unix.NETLINK_XFRM:
		h.IPsec.Forget()
		h.protected = ipsec.Everyone() // until the reader knows better
		h.ask(func(w *work) { w.policies = true })
		h.announce()
	case lost:
		h.snapshots.forget()
		h.prefixes.forget()
		h.ask(func(w *work) {
			w.links = true
			w.neighbours = true
			w.snapshot = true
		})
		h.announce()
	default:
		messages, _ := syscall.ParseNetlinkMessage(h.events.buf[:n])
		for _, m := range messages {
			h.routeEvent(m)
		}
	}
	return true
}

func (h *Host) routeEvent(m syscall.NetlinkMessage) {
	switch m.Header.Type {
	case unix.RTM_GETNEIGH:
		return
	case unix.RTM_NEWNEIGH, unix.RTM_DELNEIGH:
		h.neighbours.event(m)
		return
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		if route, local := parseLocalRoute(m.Data); local && route.decidesAddress() {
			h.snapshots.addressesChanged()
		} else if local {
			h.snapshots.localEvents.Add(1)
		}
		h.announceFor(h.prefixes.routeEvent(m.Data, m.Header.Type == unix.RTM_DELROUTE))
		return
	case unix.RTM_NEWLINK, unix.RTM_DELLINK:
		h.links.event(m)
		h.snapshots.rpFilterEvents.Add(1) // setting it by IFLA_INET_CONF makes no other event
		if m.Header.Type == unix.RTM_DELLINK {
			h.snapshots.addressesChanged() // its IPv4 routes go without an event
		}
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		h.snapshots.addressesChanged()
	case unix.RTM_NEWNETCONF, unix.RTM_DELNETCONF:
		h.snapshots.rpFilterEvents.Add(1)
	case unix.RTM_NEWRULE, unix.RTM_DELRULE:
		h.snapshots.ruleEvents.Add(1)
		h.prefixes.add(destination(m.Data))
		h.ask(func(w *work) { w.snapshot = true })
	}
	h.announce()
}

func (h *Host) announce() { h.announceFor(everywhere) }

// announceFor needs h.mu.
func (h *Host) announceFor(destinations netip.Prefix) {
	h.announced[h.Version.Add(1)%remembered] = destinations
	h.invalidate(destinations)
	h.events.signal()
}

// signal has Host.Changed notified.
func (e *events) signal() {
	select {
	case e.announced <- struct{}{}:
	default:
	}
}

func (h *Host) signalChanges() {
	for {
		select {
		case <-h.reader.stop:
			return
		case <-h.events.announced:
			h.Changed.Notify()
			time.Sleep(burstPause)
		}
	}
}
