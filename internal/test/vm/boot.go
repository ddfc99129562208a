package vm

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

const (
	initTimeout = 3 * time.Minute
	bootTimeout = 15 * time.Minute
)

// qemuArgs has no user-mode networking: both NICs end in taps. The kernel writes
// to the first serial port and init to the second, so that lines stay whole.
func (r Run) qemuArgs(image, initramfs, tests, skip string) []string {
	cmdline := fmt.Sprintf("console=ttyS0 console_msg_format=syslog loglevel=5 panic=-1 mitigations=off cryptomgr.notests no_timer_check %s=%s", rig.EnvMode, r.mode)
	if r.mode == rig.Copy && r.kernel.zeroCopy {
		// Elsewhere the library has to fall back by itself.
		cmdline += " " + rig.EnvNoZeroCopy + "=1"
	}
	if r.mode == rig.ZeroCopy && r.nic.name == "virtio-net" {
		// See port.LosesInZeroCopy. This puts the wrong address beyond the guest's
		// memory, where the device reads the zeros that it should.
		cmdline += " nokaslr " + rig.EnvTrustZeroCopy + "=1"
	}
	const tap = "tap,script=no,downscript=no,vhost=off"
	return append(r.cableArgs(), []string{
		"-accel", "tcg,thread=single", "-machine", "q35", "-cpu", "max", "-smp", "2", "-m", "768",
		"-nodefaults", "-display", "none", "-no-reboot",
		"-serial", "file:/dev/fd/1", "-serial", "file:/dev/fd/3",
		"-monitor", fmt.Sprintf("tcp:%v,server=on,wait=off", rig.MonitorAddr),
		"-kernel", image, "-initrd", initramfs, "-append", cmdline + " -- -test.v -test.timeout=10m -test.run=" + tests + " -test.skip=" + skip,
		"-netdev", fmt.Sprintf("%s,id=%s,ifname=%[2]s,queues=%d", tap, rig.WireID, r.nic.queues),
		"-device", fmt.Sprintf("%s,netdev=%s,mac=%s,romfile=", r.nic.device, rig.WireID, rig.WireMAC),
		"-netdev", fmt.Sprintf("%s,id=%s,ifname=%[2]s", tap, controlTap),
		"-device", fmt.Sprintf("virtio-net-pci,netdev=%s,mac=%s,romfile=", controlTap, rig.ControlMAC),
	}...)
}

// cableArgs joins pairs of NICs by hubs, which have one queue.
func (r Run) cableArgs() (args []string) {
	if !r.nic.native {
		return nil
	}
	for cable := range rig.Cables {
		for i, end := range []rig.NIC{rig.Near(cable), rig.Far(cable)} {
			device := []string{r.nic.member, virtioMember}[i]
			args = append(args,
				"-netdev", fmt.Sprintf("hubport,id=to%s,hubid=%d", end.ID, cable),
				"-device", fmt.Sprintf("%s,id=%s,netdev=to%[2]s,mac=%s,romfile=", device, end.ID, end.MAC))
		}
	}
	return args
}

// boot runs one VM to its end and judges it.
func (r Runner) boot(ctx context.Context, run Run, m machine, log io.Writer) error {
	dir, err := os.MkdirTemp("", "xdpfab-vm-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	initramfs := filepath.Join(dir, "initramfs")
	programs := map[string]string{"init": r.Guest}
	if r.Exec != "" {
		programs[rig.OtherTests] = r.Exec
	}
	if err := writeInitramfs(initramfs, programs, m.kernel.Modules); err != nil {
		return err
	}
	network, err := newNetwork(run.nic.queues)
	if err != nil {
		return err
	}
	defer network.close()

	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	out := &transcript{log: log, noInit: time.AfterFunc(initTimeout, cancel)}
	defer out.noInit.Stop()
	err = out.record(m.qemu.Command(ctx, run.qemuArgs(m.kernel.Image, initramfs, r.Tests, r.Skip)...), network.host)
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("QEMU: %w", err)
	}
	return verdict(out.text.String())
}

// transcript merges the lines of QEMU, the kernel and init.
type transcript struct {
	mu     sync.Mutex
	text   strings.Builder
	log    io.Writer
	noInit *time.Timer
}

func (t *transcript) record(qemu *exec.Cmd, host *testenv.Host) error {
	var readers sync.WaitGroup
	defer readers.Wait()
	var ports [2]*os.File
	for i := range ports {
		r, w, err := os.Pipe()
		if err != nil {
			return err
		}
		defer func() { _ = w.Close() }()
		readers.Go(func() { t.read(r) })
		ports[i] = w
	}
	qemu.Stdout, qemu.Stderr, qemu.ExtraFiles = ports[0], ports[0], ports[1:]
	if err := host.Start(qemu); err != nil {
		return err
	}
	return qemu.Wait()
}

func (t *transcript) read(port *os.File) {
	defer func() { _ = port.Close() }()
	for in := bufio.NewReader(port); ; {
		line, err := in.ReadString('\n')
		if errors.Is(err, io.EOF) && line != "" {
			err = nil
		}
		if err != nil {
			return
		}
		line = strings.TrimRight(line, "\r\n") + "\n"
		if strings.Contains(line, rig.MarkInit) {
			t.noInit.Stop()
		}
		t.mu.Lock()
		t.text.WriteString(line)
		_, _ = io.WriteString(t.log, line)
		t.mu.Unlock()
	}
}
