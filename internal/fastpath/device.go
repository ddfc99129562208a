package fastpath

import (
	"cmp"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host"
)

// maxQueues bounds the XSKMAP.
const maxQueues = 256

// Device returns the interface that carries link's fast path, which is link or
// a VLAN's parent, or the reason why there is none.
func Device(h *host.Host, link *host.Link) (*host.Link, error) {
	device := link
	if link.VLAN != 0 && link.Parent != 0 && link.SlaveKind == "" {
		var err error
		if device, err = h.Link(link.Parent); err != nil {
			return nil, err
		}
	}
	var why string
	switch {
	case !device.Ethernet:
		why = "is no Ethernet interface"
	case device.SlaveKind != "":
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

// driver is what ethtool says of a device.
type driver struct {
	name          string
	rx, tx, maxRX int // queues
}

// virtual reports whether the device takes packets from another network stack
// as they are: merged by GSO, or with the checksum unfinished.
func (d driver) virtual(device *host.Link) bool {
	return device.Kind != "" || slices.Contains([]string{"virtio_net", "vif", "hv_netvsc"}, d.name)
}

// inPlace stands for IFF_TX_SKB_NO_LINEAR, which the kernel does not show.
func (d driver) inPlace() bool { return d.name == "virtio_net" }

// inspect runs in the device's namespace. A driver that won't say has one queue.
func inspect(name string) driver {
	d := driver{rx: 1, tx: 1, maxRX: 1}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return d
	}
	defer unix.Close(fd)
	if info, err := unix.IoctlGetEthtoolDrvinfo(fd, name); err == nil {
		d.name = unix.ByteSliceToString(info.Driver[:])
	}
	channels := struct{ cmd, maxRX, maxTX, _, maxBoth, rx, tx, _, both uint32 }{cmd: unix.ETHTOOL_GCHANNELS}
	request := struct {
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [16]byte
	}{data: unsafe.Pointer(&channels)}
	copy(request.name[:], name)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno == 0 {
		count := func(n uint32) int { return min(cmp.Or(int(n), 1), maxQueues) }
		d.rx, d.tx = count(channels.rx+channels.both), count(channels.tx+channels.both)
		d.maxRX = max(d.rx, count(channels.maxRX+channels.maxBoth))
	}
	return d
}
