package nettest

import (
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// Starve leaves this process only spare descriptors, until feed or the test's end.
func Starve(t testing.TB, spare int) (feed func()) {
	t.Helper()
	var old unix.Rlimit
	Check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &old))
	Check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 512, Max: old.Max}))
	var held []int
	for fd, err := unix.Dup(2); err == nil; fd, err = unix.Dup(2) {
		held = append(held, fd)
	}
	for _, fd := range held[:spare] {
		Check(t, unix.Close(fd))
	}
	feed = sync.OnceFunc(func() {
		for _, fd := range held[spare:] {
			Check(t, unix.Close(fd))
		}
		Check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &old))
	})
	t.Cleanup(feed)
	return feed
}
