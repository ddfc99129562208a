package cmsg

import "golang.org/x/sys/unix"

// The flags of recvmsg and sendmsg.
const (
	Trunc      = unix.MSG_TRUNC
	DontWait   = unix.MSG_DONTWAIT
	WaitForOne = unix.MSG_WAITFORONE
)
