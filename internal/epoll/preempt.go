//go:build linux

package epoll

import "golang.org/x/sys/unix"

// WakeMonitor keeps a loop over datagrams preemptible, which calls it every few dozen.
//
// The runtime's monitor sleeps while the process is idle, until a timer is due or a
// goroutine makes a system call that is not raw. So a loop that the poller has woken,
// and that makes only raw calls, would never be preempted, and nobody would poll for the
// other goroutines. Those that follow the firewall are among them.
func WakeMonitor() { _, _, _ = unix.Syscall(unix.SYS_GETPID, 0, 0, 0) }
