package framed

import (
	"syscall"

	"github.com/xdpfab/xdpfab/internal/udp"
)

// isICMP reports whether a receive that failed with errno passed on an ICMP error.
func isICMP(errno syscall.Errno) bool { return udp.IsICMP(errno) }
