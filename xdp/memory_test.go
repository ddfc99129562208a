package xdp_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/xdp"
)

// Whether the kernel grants either depends on the host, but it records both wishes.
func TestAUMEMAsksForHugePagesOnItsNode(t *testing.T) {
	for _, near := range []bool{false, true} {
		u, err := xdp.NewUMEM(xdp.UMEMConfig{Frames: 1024, FrameSize: 4096, Fill: 1, Completion: 1, NearNode: near})
		nettest.Check(t, err)
		defer u.Close()
		smaps, err := os.ReadFile("/proc/self/smaps")
		nettest.Check(t, err)
		_, mapping, _ := strings.Cut(string(smaps), fmt.Sprintf("\n%x-", &u.Mem[0]))
		_, flags, _ := strings.Cut(mapping, "VmFlags:")
		flags, _, _ = strings.Cut(flags, "\n")
		_, noHugePages := os.Stat("/sys/kernel/mm/transparent_hugepage")
		if strings.Contains(flags, " hg") != (noHugePages == nil) {
			t.Errorf("the mapping's flags are%s", flags)
		}

		const ofAddress, preferred = 2, 1 // MPOL_F_ADDR, MPOL_PREFERRED
		var policy int32
		_, _, errno := unix.Syscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&policy)), 0, 0, uintptr(unsafe.Pointer(&u.Mem[0])), ofAddress, 0)
		if errno != unix.ENOSYS && (policy == preferred) != near { // a kernel without NUMA has no policies
			t.Errorf("with NearNode %v the memory policy is %d (%v)", near, policy, errno)
		}
	}
}
