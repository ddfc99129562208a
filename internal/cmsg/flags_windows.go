package cmsg

import "golang.org/x/sys/windows"

// The flags of recvmsg and sendmsg. One that the system lacks is 0.
const (
	Trunc      = windows.MSG_TRUNC
	DontWait   = 0
	WaitForOne = 0
)
