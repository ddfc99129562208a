package cmsg

import "golang.org/x/sys/unix"

// The flags of recvmsg and sendmsg.
const Trunc, DontWait, WaitForOne = unix.MSG_TRUNC, unix.MSG_DONTWAIT, unix.MSG_WAITFORONE
