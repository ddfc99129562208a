package debian

import (
	"context"
	"os/exec"
	"path/filepath"
)

// qemuSuite has QEMU 10. Before 8.0 there is no igb.
const qemuSuite = "trixie"

// QEMU is an unpacked qemu-system-x86_64 with all its libraries, down to libc,
// so that the host's release does not matter.
type QEMU struct{ root string }

// QEMU fetches the emulator unless the cache has it.
func (c Cache) QEMU(ctx context.Context) (QEMU, error) {
	root, err := c.fill(ctx, "qemu-"+qemuSuite, qemuSuite, func(a apt, dir string) error {
		_, err := a.run(ctx, "apt-get", "install", "--download-only", "--no-install-recommends", "--yes", "qemu-system-x86")
		if err != nil {
			return err
		}
		return a.unpack(ctx, dir)
	})
	return QEMU{root}, err
}

// Command returns the command that runs the emulator with args.
func (q QEMU) Command(ctx context.Context, args ...string) *exec.Cmd {
	lib := filepath.Join(q.root, "usr/lib/x86_64-linux-gnu")
	cmd := exec.CommandContext(ctx, filepath.Join(lib, "ld-linux-x86-64.so.2"), "--library-path", lib,
		filepath.Join(q.root, "usr/bin/qemu-system-x86_64"), "-no-user-config",
		"-L", filepath.Join(q.root, "usr/share/seabios"), "-L", filepath.Join(q.root, "usr/share/qemu"))
	cmd.Args = append(cmd.Args, args...)
	cmd.Env = []string{"QEMU_MODULE_DIR=" + filepath.Join(lib, "qemu")}
	return cmd
}
