//go:build unix && !linux

package cmsg

import "golang.org/x/sys/unix"

// The flags of recvmsg and sendmsg. One that the system lacks is 0.
const (
	Trunc      = unix.MSG_TRUNC
	DontWait   = unix.MSG_DONTWAIT
	WaitForOne = 0
)
