package nettest

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// BPFFS returns an empty bpffs that is mounted in a namespace of its own, and a path
// to it that holds in this process. It goes, with its pins, when the test ends. A
// child process needs the file.
func BPFFS(t testing.TB) (mount *os.File, path string) {
	t.Helper()
	config, err := unix.Fsopen("bpf", unix.FSOPEN_CLOEXEC)
	Check(t, err)
	defer unix.Close(config)
	Check(t, unix.FsconfigCreate(config))
	fd, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	Check(t, err)
	mount = os.NewFile(uintptr(fd), "bpffs")
	t.Cleanup(func() { Check(t, mount.Close()) })
	return mount, fmt.Sprintf("/proc/self/fd/%d", fd)
}
