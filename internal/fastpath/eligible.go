package fastpath

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/nic"
)

// maxQueues bounds the XSKMAP.
const maxQueues = 256

// DeviceOf returns the interface that carries link's fast path, or the reason why there
// is none. That is link, a VLAN's parent, or on a bond the member, which is otherwise nil.
func DeviceOf(h *host.Host, link, member *host.Link) (*host.Link, error) {
	device := link
	if link.VLAN != 0 && link.Parent != 0 && link.SlaveKind == "" {
		var err error
		if device, err = h.Link(link.Parent); err != nil {
			return nil, err
		}
	}
	bonded := device.Kind == "bond" && device.SlaveKind == "" && device.Ethernet
	if bonded {
		if err := checkBond(device, member); err != nil {
			return nil, err
		}
		device = member
	}
	var why string
	switch {
	case !device.Ethernet:
		why = "is no Ethernet interface"
	case device.SlaveKind == "bond" && !bonded:
		return nil, advice.Add(unix.EOPNOTSUPP, fmt.Sprintf("%s is a member of the bond %s: name that", device.Name, h.LinkName(device.Master)))
	case device.SlaveKind != "" && !bonded:
		why = "is a port of a " + device.SlaveKind + ", which AF_XDP would bypass"
	case device.Kind == "vlan":
		why = "is no plain 802.1Q VLAN on an interface of this namespace"
	case device.Kind != "" && device.Kind != "veth" && device.Kind != "tun":
		why = "is a " + device.Kind + " interface, whose work AF_XDP would bypass"
	case device.Kind != "" && running().crashesOnVeth():
		return nil, fmt.Errorf("sending through AF_XDP on a %s crashes Linux %v (%w): move to 6.17.11 or later, or use the kernel path", device.Kind, running(), unix.EOPNOTSUPP)
	default:
		return device, nil
	}
	return nil, fmt.Errorf("%s %s (%w): use a NIC or a veth, or the kernel path", device.Name, why, unix.EOPNOTSUPP)
}

// virtual reports whether the device takes packets from another network stack
// as they are: merged by GSO, or with the checksum unfinished.
func virtual(d nic.Driver, device *host.Link) bool {
	return device.Kind != "" || slices.Contains([]string{"virtio_net", "vif", nic.HyperV}, d.Name)
}

// readsInPlace stands for IFF_TX_SKB_NO_LINEAR, which the kernel does not show.
func readsInPlace(d nic.Driver) bool { return d.Name == "virtio_net" }

// inspect runs in the device's namespace, as does describe.
func inspect(name string) nic.Driver { return bounded(drivers.Inspect(name)) }

func describe(device *host.Link) nic.Traits {
	t := drivers.Describe(device.Name, device.Index)
	t.Driver = bounded(t.Driver)
	return t
}

func bounded(d nic.Driver) nic.Driver {
	d.RX, d.TX, d.MaxRX = min(d.RX, maxQueues), min(d.TX, maxQueues), min(d.MaxRX, maxQueues)
	return d
}

// ResetsLink says why an endpoint that has not named an interface must not attach to
// it, or returns nil. device is DeviceOf's.
func ResetsLink(h *host.Host, device *host.Link) error {
	devices.Lock()
	defer devices.Unlock()
	if d := devices.open[deviceKey{h, device.Life}]; d != nil && !d.ending {
		return nil
	}
	return resetsLink(device)
}

func resetsLink(device *host.Link) error {
	if device.Kind == "veth" || device.Kind == "" && device.Bus == "virtio" {
		return nil
	}
	return advice.Add(unix.EOPNOTSUPP, fmt.Sprintf(
		"attaching can take the link of %s down for a moment: set Config.Interface to accept that", advice.Printable(device.Name)))
}
