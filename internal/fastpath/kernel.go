package fastpath

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host/nic"
)

// version is a kernel's major, minor and patch number.
type version [3]int

var running = sync.OnceValue(func() version {
	var name unix.Utsname
	_ = unix.Uname(&name)
	signature, _ := os.ReadFile("/proc/version_signature")
	return parseVersion(unix.ByteSliceToString(name.Release[:]), string(signature))
})

// parseVersion prefers the end of Ubuntu's signature, as its release always has
// the patch number 0.
func parseVersion(release, signature string) (v version) {
	_, _ = fmt.Sscanf(release, "%d.%d.%d", &v[0], &v[1], &v[2])
	if fields := strings.Fields(signature); len(fields) > 0 {
		_, _ = fmt.Sscanf(fields[len(fields)-1], fmt.Sprintf("%d.%d.%%d", v[0], v[1]), &v[2])
	}
	return v
}

func (v version) String() string { return fmt.Sprintf("%d.%d.%d", v[0], v[1], v[2]) }

func (v version) atLeast(other version) bool { return slices.Compare(v[:], other[:]) >= 0 }

// crashesOnVeth is CVE-2025-40290: AF_XDP keeps its state in a part of the packet
// that the receiving stack overwrites.
func (v version) crashesOnVeth() bool {
	return v.atLeast(version{6, 16, 8}) && !v.atLeast(version{6, 17, 11})
}

// LosesInZeroCopy reports whether the driver is virtio-net as a module. Since it
// has had zero-copy sending, it has given the device the wrong physical address
// for a static header in the module. What lies there changes with each boot, and
// unless it is zeros the hypervisor drops every frame and reports it as sent.
func LosesInZeroCopy(t nic.Traits) bool {
	if t.Name != "virtio_net" || t.ZeroCopy != nic.Yes {
		return false
	}
	exists := func(path string) bool { _, err := os.Stat(path); return err == nil }
	builtIn := exists("/sys/module/virtio_net") && !exists("/sys/module/virtio_net/initstate")
	return !builtIn
}

// hasMultiBuffer reports whether a frame may span descriptors. The kernel looks at
// the flags of a bind before it looks for the interface, and there is none with
// index 0. Only a process that may not ask goes by the version.
func hasMultiBuffer() bool {
	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return KernelAtLeast(6, 6)
	}
	defer unix.Close(fd)
	return errors.Is(unix.Bind(fd, &unix.SockaddrXDP{Flags: unix.XDP_USE_SG}), unix.ENODEV)
}

// KernelAtLeast compares the running kernel's version. Vendors backport features
// and keep the number, so it is only for what the kernel cannot be asked.
func KernelAtLeast(major, minor int) bool { return running().atLeast(version{major, minor}) }
