// Package rig is what the host and the guest of a test VM agree on: addresses,
// markers, and the remote control of the host's UDP sockets.
package rig

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Mode is how AF_XDP runs on a driver.
type Mode string

// The modes, best first.
const (
	ZeroCopy Mode = "zero-copy"
	Copy     Mode = "copy"
	Generic  Mode = "generic"
)

// The guest prints these, each on a line of its own.
const (
	MarkInit = "xdpfab-vm: init"
	MarkPass = "xdpfab-vm: pass"
)

// The kernel hands these parameters to init as its environment.
const (
	EnvMode       = "XDPFAB_MODE"
	EnvNoZeroCopy = "XDPFAB_NOZEROCOPY"
	// EnvTrustZeroCopy, if set, does the same for Config.TrustZeroCopy.
	EnvTrustZeroCopy = "XDPFAB_TRUSTZEROCOPY"
)

// OtherTests is the file that init runs in place of its own tests, if it exists.
const OtherTests = "other.test"

// The guest finds its NICs by these addresses.
const (
	WireMAC    = "02:00:00:00:00:01"
	ControlMAC = "02:00:00:00:00:02"
)

// The link under test.
const (
	WireID   = "wire" // its name in QEMU's monitor, and its tap's
	VLANID   = 7
	MTU      = 1500
	JumboMTU = 9000
)

// Cables is how many pairs of the guest's NICs are joined back to back, for bonds.
const Cables = 3

// NIC is an end of one of those. ID is its name in QEMU's monitor.
type NIC struct{ ID, MAC string }

// Near returns the end of a cable that has the driver under test.
func Near(cable int) NIC {
	return NIC{fmt.Sprint("near", cable), fmt.Sprintf("02:00:00:00:01:%02x", cable)}
}

// Far returns the other end.
func Far(cable int) NIC {
	return NIC{fmt.Sprint("far", cable), fmt.Sprintf("02:00:00:00:02:%02x", 16+cable)}
}

// The host's services.
var (
	ControlAddr = netip.AddrPortFrom(Control.Host(false), 7000) // remote sockets
	MonitorAddr = netip.AddrPortFrom(Control.Host(false), 7001) // QEMU's monitor, to pull the cable
)

// Crowd is more addresses of the host, for NICs that choose a queue by address alone.
var Crowd = netip.MustParsePrefix("198.19.0.0/16")

// Network is the subnets 198.18.n.0/24 and 2001:db8:n::/64.
type Network uint8

// The networks between host and guest.
const (
	Wire    Network = iota + 1 // on the NIC under test
	VLAN                       // tagged, on the same NIC
	Jumbo                      // on the same NIC, with JumboMTU
	Control                    // on a NIC of its own, which no test disturbs
)

// Host returns the host's address.
func (n Network) Host(v6 bool) netip.Addr { return n.addr(1, v6) }

// Guest returns the guest's address.
func (n Network) Guest(v6 bool) netip.Addr { return n.addr(2, v6) }

func (n Network) addr(last byte, v6 bool) netip.Addr {
	if v6 {
		return netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 0, byte(n), 15: last})
	}
	return netip.AddrFrom4([4]byte{198, 18, byte(n), last})
}

// End is one end of a network, such as Wire.Host.
type End func(v6 bool) netip.Addr

func (end End) each(link netlink.Link, change func(netlink.Link, *netlink.Addr) error) error {
	return errors.Join(
		change(link, &netlink.Addr{IPNet: &net.IPNet{IP: end(false).AsSlice(), Mask: net.CIDRMask(24, 32)}}),
		change(link, &netlink.Addr{IPNet: &net.IPNet{IP: end(true).AsSlice(), Mask: net.CIDRMask(64, 128)}, Flags: unix.IFA_F_NODAD}))
}

// Up gives link the addresses of end, and brings it up.
func Up(link netlink.Link, end End) error {
	return errors.Join(end.each(link, netlink.AddrAdd), netlink.LinkSetUp(link))
}

// Leave takes the addresses away again.
func Leave(link netlink.Link, end End) error { return end.each(link, netlink.AddrDel) }
