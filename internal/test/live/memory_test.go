package live

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// tooLarge fails unless c is refused, with or without leave to fall back.
func tooLarge(t *testing.T, p *testenv.Pair, c dgram.Config) {
	t.Helper()
	for _, c.Path = range []dgram.Path{dgram.PathXDP, dgram.PathAuto} {
		err := tryListen(t, p.A.Host, on(c, p.A), at(p.A.IPv4))
		wantErr(t, err, unix.ENOMEM)
		mentions(t, err.Error(), "half", "Config.Endpoints")
		if nettest.Attached(t, p.A) {
			t.Error("a refused endpoint left a program attached")
		}
	}
}

func TestRingsBeyondTheHostsMemoryAreRefused(t *testing.T) {
	const perQueue = 1024 * 65536 * 2048
	var host unix.Sysinfo_t
	check(t, unix.Sysinfo(&host))
	p := nettest.Pair(t, testenv.Options{Queues: int(host.Totalram*uint64(host.Unit)/perQueue) + 1})
	tooLarge(t, p, dgram.Config{Endpoints: 1024, RxRing: 65536})
}

// The test makes no real cgroup. It runs again in a mount namespace of its own,
// where plain files stand in for those of the cgroup.
func TestRingsBeyondHalfOfTheCgroupsMemoryAreRefused(t *testing.T) {
	const insideVar = "XDPFAB_LIVETEST_OWN_MOUNTS"
	if os.Getenv(insideVar) == "" {
		cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
		cmd.Env, cmd.SysProcAttr = append(os.Environ(), insideVar+"=1"), &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return
	}
	mockCgroupLimit(t, 48<<20)
	p := nettest.Pair(t, testenv.Options{})
	// The plain files hide the cgroup's programs too.
	tooLarge(t, p, dgram.Config{Endpoints: 8, RxRing: 2048, Firewall: dgram.FirewallBypass}) // 36 MiB

	before := umems(t)
	dgramtest.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP, Firewall: dgram.FirewallBypass}, at(p.A.IPv4))
	if kib := umems(t) - before; kib <= 0 || kib > 24<<10 {
		t.Errorf("the default rings lock %d KiB, want them to shrink to 24 MiB or less", kib)
	}
}

// mockCgroupLimit shows the limit in every layout: version 1, version 2 and both.
func mockCgroupLimit(t *testing.T, limit int) {
	t.Helper()
	const root = "/sys/fs/cgroup"
	groups, err := os.ReadFile("/proc/self/cgroup")
	check(t, err)
	check(t, unix.Mount("tmpfs", root, "tmpfs", 0, ""))
	for line := range strings.Lines("::/\n" + string(groups)) {
		path := strings.SplitN(strings.TrimSpace(line), ":", 3)[2]
		for _, mount := range []string{"", "memory", "unified"} {
			dir := filepath.Join(root, mount, filepath.Clean("/"+path))
			check(t, os.MkdirAll(dir, 0o700))
			for name, format := range map[string]string{
				"memory.max": "%d\n", "memory.limit_in_bytes": "%d\n", "memory.stat": "hierarchical_memory_limit %d\n",
			} {
				check(t, os.WriteFile(filepath.Join(dir, name), fmt.Appendf(nil, format, limit), 0o600))
			}
		}
	}
}
