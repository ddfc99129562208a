// Package napi runs a driver's poll loop from a socket: the kernel's busy polling.
// It changes no setting of the host.
package napi

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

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

// HoldTime is how long one Hold polls.
const HoldTime = 10 * time.Microsecond

// Holder makes of a UDP socket that will receive nothing more one for Hold.
func Holder(fd int) error {
	// This keeps a blocking receive from sleeping. Without a peer it fails, and works all the same.
	if err := unix.Shutdown(fd, unix.SHUT_RD); err != nil && !errors.Is(err, unix.ENOTCONN) {
		return os.NewSyscallError("shutdown", err)
	}
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUSY_POLL, int(HoldTime.Microseconds())); err != nil {
		return os.NewSyscallError("setsockopt SO_BUSY_POLL", err)
	}
	return os.NewSyscallError("fcntl", unix.SetNonblock(fd, false))
}

// Hold polls for HoldTime, and owns the queue meanwhile. Between single polls a sender on
// veth mostly takes the queue back, and does the work on its own core. Hold returns at once
// if the queue is gone, or the socket has something after all.
func Hold(fd int) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), 0, 0, unix.MSG_PEEK, 0, 0)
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
