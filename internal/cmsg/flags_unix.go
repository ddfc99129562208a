//go:build unix && !linux

package cmsg

import "golang.org/x/sys/unix"

// The flags of recvmsg and sendmsg. One that the system lacks is 0.
const Trunc, DontWait, WaitForOne = unix.MSG_TRUNC, unix.MSG_DONTWAIT, 0
