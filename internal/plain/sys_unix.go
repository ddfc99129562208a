//go:build unix

package plain

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"
)

type handle = int

func reusePort(fd handle) error {
	return os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1))
}

func (s *socket) askForTimes(fd handle) error {
	if !s.opts.Timestamps {
		return nil
	}
	return os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMP, 1))
}

// arrival reads a datagram's time from its control messages, in Unix nanoseconds.
func arrival(oob []byte) int64 {
	messages, _ := unix.ParseSocketControlMessage(oob)
	for _, m := range messages {
		var at unix.Timeval
		if m.Header.Level == unix.SOL_SOCKET && m.Header.Type == unix.SCM_TIMESTAMP {
			_, _ = binary.Decode(m.Data, binary.NativeEndian, &at)
			return at.Nano()
		}
	}
	return 0
}
