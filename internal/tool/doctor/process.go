package doctor

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/fastpath"
)

// process is what this process is allowed.
type process struct {
	caps    [2]unix.CapUserData
	memlock uint64
	engine  string // of its container, if it is in one
}

func thisProcess() (p process, err error) {
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &p.caps[0]); err != nil {
		return p, os.NewSyscallError("capget", err)
	}
	p.memlock, p.engine = fastpath.Lockable(), containerEngine()
	return p, nil
}

func (p process) has(capability uint) bool {
	return p.caps[capability/32].Effective>>(capability%32)&1 != 0
}

func (p process) findings() []Finding {
	capabilities := p.checkCapabilities()
	if capabilities.Status != OK {
		return []Finding{checkKernel(false), capabilities}
	}
	program := checkProgram()
	return []Finding{checkKernel(program.Status == OK), capabilities, checkSocket(), program}
}

// checkKernel believes a program that loads over the version: RHEL 9 calls itself 5.14.
func checkKernel(programLoads bool) Finding {
	var name unix.Utsname
	_ = unix.Uname(&name) // only a bad pointer fails it
	release := unix.ByteSliceToString(name.Release[:])
	if !programLoads && !fastpath.KernelAtLeast(6, 1) {
		return finding("kernel", Warn, "Linux %s is older than 6.1, the oldest that xdpfab supports", release)
	}
	return finding("kernel", OK, "Linux %s", release)
}

// needed are the capabilities of the fast path.
var needed = []struct {
	name   string
	number uint
}{{"NET_RAW", unix.CAP_NET_RAW}, {"NET_ADMIN", unix.CAP_NET_ADMIN}, {"BPF", unix.CAP_BPF}}

const setcap = "setcap cap_net_raw,cap_net_admin,cap_bpf+ep PROGRAM"

func (p process) checkCapabilities() Finding {
	var missing []string
	for _, c := range needed {
		if !p.has(c.number) && (c.number != unix.CAP_BPF || !p.has(unix.CAP_SYS_ADMIN)) {
			missing = append(missing, "CAP_"+c.name)
		}
	}
	if missing == nil {
		return finding("capabilities", OK, "enough for AF_XDP")
	}
	f := finding("capabilities", Fail, "this process lacks %s", strings.Join(missing, ", "))
	if p.engine != "" {
		return p.grantInContainer(f)
	}
	return f.fix("sudo " + setcap)
}

func checkSocket() Finding {
	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return finding("socket", Fail, "no AF_XDP socket (%v): the kernel lacks CONFIG_XDP_SOCKETS, or a sandbox forbids the family", err)
	}
	_ = unix.Close(fd)
	return finding("socket", OK, "AF_XDP sockets open")
}

func checkProgram() Finding {
	program, err := bpf.Load(1)
	if err == nil {
		err = program.Close()
	}
	switch {
	case errors.Is(err, unix.EPERM):
		return finding("bpf", Fail, "loading BPF is forbidden: by seccomp, a security module, or a user namespace, whose capabilities do not count")
	case err != nil:
		return finding("bpf", Fail, "%v", err)
	}
	return finding("bpf", OK, "the steering program loads")
}
