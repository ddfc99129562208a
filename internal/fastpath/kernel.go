package fastpath

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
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
func LosesInZeroCopy(driver string) bool {
	if driver != "virtio_net" || !KernelAtLeast(6, 13) {
		return false
	}
	exists := func(path string) bool { _, err := os.Stat(path); return err == nil }
	builtIn := exists("/sys/module/virtio_net") && !exists("/sys/module/virtio_net/initstate")
	return !builtIn
}

// KernelAtLeast compares the running kernel's version.
func KernelAtLeast(major, minor int) bool { return running().atLeast(version{major, minor}) }
