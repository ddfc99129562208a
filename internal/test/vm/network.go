package vm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

const (
	controlTap = "control"
	vlanTap    = "vlan"
	peerBuffer = 4 << 20
)

// network is the host's side of one VM: a namespace with nothing but its taps.
type network struct {
	host    *testenv.Host
	closers []io.Closer
}

func newNetwork(queues int) (*network, error) {
	host, err := testenv.NewHost()
	if err != nil {
		return nil, err
	}
	n := &network{host: host, closers: []io.Closer{host}}
	if err := host.Do(func() error { return n.build(queues) }); err != nil {
		n.close()
		return nil, fmt.Errorf("making the VM's network: %w", err)
	}
	return n, nil
}

func (n *network) close() {
	for _, c := range slices.Backward(n.closers) {
		_ = c.Close()
	}
}

func (n *network) build(queues int) error {
	wire, err := addTap(rig.WireID, queues > 1, rig.Wire)
	if err != nil {
		return err
	}
	if err := addJumbo(wire); err != nil {
		return err
	}
	if err := addCrowd(wire); err != nil {
		return err
	}
	if _, err := addTap(controlTap, false, rig.Control); err != nil {
		return err
	}
	if _, err := addTap(vlanTap, false, rig.VLAN); err != nil {
		return err
	}
	if err := n.relayVLAN(wire); err != nil {
		return err
	}
	l, err := net.Listen("tcp", rig.ControlAddr.String())
	if err != nil {
		return err
	}
	n.closers = append(n.closers, l)
	go rig.Serve(l, n.listenUDP)
	return nil
}

const tapFlags = unix.IFF_NO_PI | unix.IFF_VNET_HDR

// addTap makes a tap that nobody has open yet.
func addTap(name string, multiQueue bool, on rig.Network) (netlink.Link, error) {
	tap := &netlink.Tuntap{LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP, Flags: tapFlags}
	tap.Name = name
	if multiQueue {
		tap.Flags |= netlink.TUNTAP_MULTI_QUEUE
	}
	if err := netlink.LinkAdd(tap); err != nil {
		return nil, err
	}
	return tap, rig.Up(tap, on.Host)
}

// addJumbo gives the tap a second network with a large MTU. The first one keeps
// the usual MTU through its routes.
func addJumbo(tap netlink.Link) error {
	if err := netlink.LinkSetMTU(tap, rig.JumboMTU); err != nil {
		return err
	}
	for _, v6 := range []bool{false, true} {
		guest := netlink.NewIPNet(rig.Wire.Guest(v6).AsSlice())
		if err := netlink.RouteAdd(&netlink.Route{LinkIndex: tap.Attrs().Index, Dst: guest, MTU: rig.MTU}); err != nil {
			return err
		}
	}
	return rig.Up(tap, rig.Jumbo.Host)
}

func addCrowd(tap netlink.Link) error {
	crowd := &net.IPNet{IP: rig.Crowd.Addr().AsSlice(), Mask: net.CIDRMask(rig.Crowd.Bits(), 32)}
	return netlink.RouteAdd(&netlink.Route{
		LinkIndex: tap.Attrs().Index, Dst: crowd, Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST,
	})
}

func (n *network) listenUDP(local netip.AddrPort) (conn *net.UDPConn, err error) {
	err = n.host.Do(func() error {
		config := net.ListenConfig{Control: forceBuffer}
		c, err := config.ListenPacket(context.Background(), "udp", local.String())
		conn, _ = c.(*net.UDPConn)
		return err
	})
	return conn, err
}

func forceBuffer(_, _ string, raw syscall.RawConn) (err error) {
	control := raw.Control(func(fd uintptr) {
		err = os.NewSyscallError("setsockopt", unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, peerBuffer))
	})
	return errors.Join(control, err)
}
