package host

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Settings are the namespace's sysctls that shape a UDP packet or its route.
type Settings struct {
	TTL uint8 // net.ipv4.ip_default_ttl
	// StatelessLabels is net.ipv6.flowlabel_state_ranges: automatic flow labels
	// have their top bit set.
	StatelessLabels bool
}

// sysctls keeps the files open, as that ties them to the namespace. Reading them
// does not take the RTNL lock.
type sysctls struct{ ttl, stateRanges sysctl }

// sysctl is a descriptor, or -1.
type sysctl int

func openSysctl(name string) sysctl {
	fd, err := unix.Open("/proc/sys/net/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	return sysctl(fd)
}

// read returns the value, or else the kernel's default.
func (s sysctl) read(otherwise int) int {
	var buf [16]byte
	n, _ := unix.Pread(int(s), buf[:], 0)
	if value, err := strconv.Atoi(strings.TrimSpace(string(buf[:max(n, 0)]))); err == nil {
		return value
	}
	return otherwise
}

func openSysctls() sysctls {
	return sysctls{openSysctl("ipv4/ip_default_ttl"), openSysctl("ipv6/flowlabel_state_ranges")}
}

func (s sysctls) close() {
	_ = unix.Close(int(s.ttl))
	_ = unix.Close(int(s.stateRanges))
}

// Settings reads the sysctls, whose changes nothing announces. Its caller holds
// the Host open.
func (h *Host) Settings() Settings {
	return Settings{TTL: uint8(h.sysctls.ttl.read(64)), StatelessLabels: h.sysctls.stateRanges.read(0) != 0}
}
