package cmsg

import "golang.org/x/sys/windows"

// The flags of recvmsg and sendmsg. One that the system lacks is 0.
const Trunc, DontWait, WaitForOne = windows.MSG_TRUNC, 0, 0
