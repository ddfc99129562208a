package host

import (
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Settings are the namespace's sysctls that shape a UDP packet or its route.
type Settings struct {
	TTL uint8 // net.ipv4.ip_default_ttl
	// StatelessLabels is net.ipv6.flowlabel_state_ranges: automatic flow labels
	// have their top bit set.
	StatelessLabels bool
	// HashPorts4 and HashPorts6 say that fib_multipath_hash_policy may make the
	// choice of a next hop depend on ports.
	HashPorts4, HashPorts6 bool
	// CustomHash4 is IPv4's policy 3, under which the kernel hashes a question about a
	// flow otherwise than it does the flow. Route then names any of the next hops.
	CustomHash4 bool
	HopLimit    uint8 // net.ipv6.conf.all.hop_limit
}

// sysctls keeps the files open, as that ties them to the namespace. Reading them
// does not take the RTNL lock.
type sysctls struct {
	ttl, hopLimit, stateRanges, hash4, hash6 sysctl

	mu  sync.Mutex
	buf [16]byte
}

// sysctl is a descriptor, or -1.
type sysctl int

func openSysctl(name string) sysctl {
	fd, err := unix.Open("/proc/sys/net/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	return sysctl(fd)
}

// read returns the value, or otherwise if it cannot be read.
func (s *sysctls) read(fd sysctl, otherwise int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, _ := unix.Pread(int(fd), s.buf[:], 0)
	if value, err := strconv.Atoi(strings.TrimSpace(string(s.buf[:max(n, 0)]))); err == nil {
		return value
	}
	return otherwise
}

func openSysctls() sysctls {
	return sysctls{
		ttl: openSysctl("ipv4/ip_default_ttl"), hopLimit: openSysctl("ipv6/conf/all/hop_limit"),
		stateRanges: openSysctl("ipv6/flowlabel_state_ranges"),
		hash4:       openSysctl("ipv4/fib_multipath_hash_policy"), hash6: openSysctl("ipv6/fib_multipath_hash_policy"),
	}
}

func (s *sysctls) close() {
	for _, fd := range []sysctl{s.ttl, s.hopLimit, s.stateRanges, s.hash4, s.hash6} {
		_ = unix.Close(int(fd))
	}
}

// Settings reads the sysctls, which are in no Snapshot as nothing announces their
// changes. Its caller holds the Host open.
func (h *Host) Settings() Settings {
	const layer4, custom = 1, 3
	s := &h.sysctls
	hash4, hash6 := s.read(s.hash4, layer4), s.read(s.hash6, layer4)
	return Settings{
		TTL: uint8(s.read(s.ttl, 64)), HopLimit: uint8(s.read(s.hopLimit, 64)), StatelessLabels: s.read(s.stateRanges, 0) != 0,
		HashPorts4: hash4 == layer4, HashPorts6: hash6 == layer4 || hash6 >= custom, CustomHash4: hash4 >= custom,
	}
}
