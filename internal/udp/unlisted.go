package udp

import (
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

var unlistedOnce struct {
	sync.Mutex
	known   bool
	options []option
}

// unlisted returns the options that this kernel has and the table lacks. Nothing says
// that the rings honour them, so each needs the kernel once it is set.
func unlisted() []option {
	u := &unlistedOnce
	u.Lock()
	defer u.Unlock()
	if !u.known {
		u.options, u.known = findUnlisted(options)
	}
	return u.options
}

// findUnlisted asks a new socket for every number. It is not ok if it gets no socket.
func findUnlisted(listed []option) (found []option, ok bool) {
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		fd, err = unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	}
	if err != nil {
		return nil, false
	}
	defer unix.Close(fd)
	// From 64 on, the numbers of SOL_IP are netfilter's.
	for _, l := range []struct{ level, end int }{{unix.SOL_SOCKET, 128}, {unix.SOL_IP, 64}, {unix.SOL_IPV6, 128}, {unix.SOL_UDP, 128}} {
		for code := range l.end {
			if slices.ContainsFunc(listed, func(o option) bool { return o.level == l.level && o.code == code }) {
				continue
			}
			if value, err := unix.GetsockoptInt(fd, l.level, code); err == nil {
				found = append(found, option{fmt.Sprintf("option %d of level %d", code, l.level), l.level, code, kernelCarries, value})
			}
		}
	}
	return found, true
}
