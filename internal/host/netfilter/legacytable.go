//go:build linux

package netfilter

import (
	"encoding/binary"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// legacyFamily is what differs between the interfaces of ip_tables and ip6_tables.
type legacyFamily struct {
	domain, level int
	targetAt      uint32 // the offset of target_offset in an entry
}

var legacyFamilies = [2]legacyFamily{{unix.AF_INET, unix.SOL_IP, 88}, {unix.AF_INET6, unix.SOL_IPV6, 140}}

// legacyInfo is struct ipt_getinfo.
type legacyInfo struct {
	name          [32]byte
	hooks         uint32
	first, policy [unix.NF_INET_NUMHOOKS]uint32 // the offsets of each hook's entries
	_             uint32
	size          uint32
}

func (f legacyFamily) socket() (*os.File, error) {
	fd, err := unix.Socket(f.domain, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	return os.NewFile(uintptr(fd), "iptables"), nil
}

func (f legacyFamily) ask(socket *os.File, option int, value unsafe.Pointer, size uint32) error {
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, socket.Fd(), uintptr(f.level), uintptr(option), uintptr(value), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return os.NewSyscallError("getsockopt", errno)
	}
	return nil
}

// isOpen reports that the chains which the host's own datagrams meet are empty, and
// accept. The table has to exist, or the question creates it.
func (f legacyFamily) isOpen(socket *os.File, table string) (bool, error) {
	const getInfo, getEntries = 64, 65
	const entriesAt, verdictAt, accept = 40, 32, -2 // in ipt_get_entries and xt_standard_target
	var info legacyInfo
	copy(info.name[:], table)
	if err := f.ask(socket, getInfo, unsafe.Pointer(&info), uint32(unsafe.Sizeof(info))); err != nil {
		return false, err
	}
	var policies []uint32
	for hook, at := range info.policy {
		if info.hooks&(1<<hook) == 0 || hook == unix.NF_INET_FORWARD {
			continue
		}
		if info.first[hook] != at {
			return false, nil
		}
		policies = append(policies, entriesAt+at)
	}
	native, b := binary.NativeEndian, make([]byte, entriesAt+info.size)
	native.PutUint32(b[copy(b, info.name[:]):], info.size)
	if err := f.ask(socket, getEntries, unsafe.Pointer(&b[0]), uint32(len(b))); err != nil {
		return false, err
	}
	for _, at := range policies {
		verdict := int(at) + int(native.Uint16(b[at+f.targetAt:])) + verdictAt
		if verdict+4 > len(b) || int32(native.Uint32(b[verdict:])) != accept {
			return false, nil
		}
	}
	return true, nil
}
