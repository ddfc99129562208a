package nic

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// ethtool makes SIOCETHTOOL requests about one interface.
type ethtool struct {
	fd   int
	name string
}

// channels is struct ethtool_channels.
type channels struct {
	command                      uint32
	maxRX, maxTX, _, maxCombined uint32
	rx, tx, _, combined          uint32
}

// rings is struct ethtool_ringparam.
type rings struct {
	command uint32
	_       [4]uint32 // the maxima
	rx      uint32
	_       [3]uint32
}

// ifreq is struct ifreq with ifr_data. That is a pointer and no integer, so that the
// runtime updates it if it moves the stack.
type ifreq struct {
	name [unix.IFNAMSIZ]byte
	data unsafe.Pointer
	_    [16]byte // the rest of the union
}

func openEthtool(name string) (ethtool, error) {
	if len(name) >= unix.IFNAMSIZ {
		return ethtool{}, unix.EINVAL
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	return ethtool{fd, name}, err
}

func (e ethtool) close() { _ = unix.Close(e.fd) }

// driver returns the driver's name and the device's bus address. Either may be "".
func (e ethtool) driver() (name, bus string) {
	info, err := unix.IoctlGetEthtoolDrvinfo(e.fd, e.name)
	if err != nil {
		return "", ""
	}
	return unix.ByteSliceToString(info.Driver[:]), unix.ByteSliceToString(info.Bus_info[:])
}

func (e ethtool) channels() (channels, error) {
	c := channels{command: unix.ETHTOOL_GCHANNELS}
	err := e.ioctl(unsafe.Pointer(&c))
	return c, err
}

func (e ethtool) rings() (rings, error) {
	r := rings{command: unix.ETHTOOL_GRINGPARAM}
	err := e.ioctl(unsafe.Pointer(&r))
	return r, err
}

func (e ethtool) ioctl(data unsafe.Pointer) error {
	request := ifreq{data: data}
	copy(request.name[:], e.name)
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(e.fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
	if errno != 0 {
		return errno
	}
	return nil
}
