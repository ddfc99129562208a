package carrier

import (
	"syscall"

	"github.com/xdpfab/xdpfab/internal/udp"
)

// IsICMP reports whether a receive that failed with errno passed on an ICMP error.
func IsICMP(errno syscall.Errno) bool { return udp.IsICMP(errno) }
