package main

import (
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

// cables are the NICs that are joined back to back, with each end in a test host.
type cables struct{ near, far []*testenv.Link }

func setUpCables() (c cables, err error) {
	near, err := testenv.NewHost()
	if err != nil {
		return c, err
	}
	far, err := testenv.NewHost()
	if err != nil {
		return c, err
	}
	for n := range rig.Cables {
		a, errNear := moveNIC(rig.Near(n), near)
		b, errFar := moveNIC(rig.Far(n), far)
		if err := errors.Join(errNear, errFar); err != nil {
			return c, err
		}
		c.near, c.far = append(c.near, a), append(c.far, b)
	}
	return c, nil
}

// moveNIC puts a NIC into a test host, with its ID as its name.
func moveNIC(nic rig.NIC, to *testenv.Host) (*testenv.Link, error) {
	device, err := linkByMAC(nic.MAC)
	if err != nil {
		return nil, err
	}
	outside, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	defer outside.Close()
	link := &testenv.Link{Host: to, Name: nic.ID}
	return link, to.Do(func() error {
		if err := errors.Join(outside.LinkSetName(device, nic.ID), outside.LinkSetNsPid(device, unix.Gettid())); err != nil {
			return err
		}
		if device, err = netlink.LinkByName(nic.ID); err == nil {
			link.Index = device.Attrs().Index
		}
		return err
	})
}

// plug sets both ends of a cable.
func (c cables) plug(t testing.TB, n int, plugged bool) {
	t.Helper()
	monitor, err := net.Dial("tcp", rig.MonitorAddr.String())
	nettest.Check(t, err)
	defer func() { _ = monitor.Close() }()
	state := map[bool]string{false: "off", true: "on"}[plugged]
	_, err = fmt.Fprintf(monitor, "set_link %s %s\nset_link %s %[2]s\n", c.near[n].Name, state, c.far[n].Name)
	nettest.Check(t, err)
	nettest.Until(t, "the carriers to be "+state, func() bool { return hasCarrier(t, c.near[n]) == plugged && hasCarrier(t, c.far[n]) == plugged })
}

func deviceOf(t testing.TB, l *testenv.Link) netlink.Link {
	t.Helper()
	link, err := l.Host.Netlink().LinkByIndex(l.Index)
	nettest.Check(t, err)
	return link
}

func hasCarrier(t testing.TB, l *testenv.Link) bool {
	t.Helper()
	return deviceOf(t, l).Attrs().RawFlags&unix.IFF_LOWER_UP != 0
}
