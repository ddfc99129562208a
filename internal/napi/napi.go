// Package napi runs a driver's poll loop from a socket: the kernel's busy polling.
// It changes no setting of the host.
package napi

import (
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// budget is the most frames that one poll takes, as in the kernel's own loop.
const budget = 64

// Enable makes each receive on fd that finds nothing poll once. With prefer, the
// queue's interrupts stay deferred for as long as the polls keep coming.
func Enable(fd int, prefer bool) error {
	// The time matters only to a receive that blocks.
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUSY_POLL, 50); err != nil {
		return os.NewSyscallError("setsockopt SO_BUSY_POLL", err)
	}
	// Without CAP_NET_ADMIN these fail, and each poll takes 8 frames.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUSY_POLL_BUDGET, budget)
	if prefer {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PREFER_BUSY_POLL, 1)
	}
	return nil
}

// ID returns the NAPI ID of the queue that fd polls, or 0.
func ID(fd int) int {
	id, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_INCOMING_NAPI_ID)
	return max(id, 0)
}

// Poll polls through a UDP or AF_XDP socket, and takes nothing from it. It reports
// whether a UDP socket has a datagram, and then it may not have polled.
func Poll(fd int) (readable bool) {
	_, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), 0, 0, unix.MSG_DONTWAIT|unix.MSG_PEEK, 0, 0)
	return errno == 0
}

// Deferred reports whether the operator has deferred the interrupts of an interface.
// sysfs may show another namespace, which the MAC gives away.
func Deferred(name string, mac [6]byte) bool {
	read := func(file string) string {
		text, _ := os.ReadFile(filepath.Join("/sys/class/net", name, file))
		return strings.TrimSpace(string(text))
	}
	set := func(file string) bool { return strings.Trim(read(file), "0") != "" }
	return set("napi_defer_hard_irqs") && set("gro_flush_timeout") && read("address") == net.HardwareAddr(mac[:]).String()
}
