package doctor

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host/device"
)

// process is what this process is allowed.
type process struct {
	caps    [2]unix.CapUserData
	memlock uint64
}

func thisProcess() (p process, err error) {
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &p.caps[0]); err != nil {
		return p, os.NewSyscallError("capget", err)
	}
	p.memlock = fastpath.Lockable()
	return p, nil
}

func (p process) has(capability uint) bool {
	return p.caps[capability/32].Effective>>(capability%32)&1 != 0
}

func (p process) findings() []Finding {
	list := []Finding{checkKernel(), p.checkCapabilities()}
	if list[1].Status == OK {
		list = append(list, checkSocket(), checkProgram())
	}
	return list
}

func checkKernel() Finding {
	var name unix.Utsname
	_ = unix.Uname(&name) // only a bad pointer fails it
	release := unix.ByteSliceToString(name.Release[:])
	if !fastpath.KernelAtLeast(6, 1) {
		return finding("kernel", Warn, "Linux %s is older than 6.1, the oldest that xdpfab supports", release)
	}
	return finding("kernel", OK, "Linux %s", release)
}

func (p process) checkCapabilities() Finding {
	var missing []string
	if !p.has(unix.CAP_NET_RAW) {
		missing = append(missing, "CAP_NET_RAW")
	}
	if !p.has(unix.CAP_NET_ADMIN) {
		missing = append(missing, "CAP_NET_ADMIN")
	}
	if !p.has(unix.CAP_BPF) && !p.has(unix.CAP_SYS_ADMIN) {
		missing = append(missing, "CAP_BPF")
	}
	if missing != nil {
		return finding("capabilities", Fail, "this process lacks %s", strings.Join(missing, ", ")).
			fix("sudo setcap cap_net_raw,cap_net_admin,cap_bpf+ep PROGRAM")
	}
	return finding("capabilities", OK, "enough for AF_XDP")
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

func (p process) checkMemlock(i device.Interface) Finding {
	const check, mib = "memlock", 1 << 20
	limit, least, full := float64(p.memlock)/mib, float64(i.LeastMemory)/mib, float64(i.FullMemory)/mib
	var f Finding
	switch {
	case p.memlock == unix.RLIM_INFINITY:
		return finding(check, OK, "no limit; the defaults lock %.4g MiB", full)
	case limit >= full:
		return finding(check, OK, "the limit is %.4g MiB; the defaults lock %.4g MiB", limit, full)
	case limit >= least:
		f = finding(check, Warn, "the limit of %.4g MiB means smaller rings; the defaults lock %.4g MiB", limit, full)
	default:
		f = finding(check, Fail, "the memlock limit is %.4g MiB, and the least that works is %.4g MiB", limit, least)
	}
	return f.fix("sudo prlimit --memlock=%d --pid $$", i.FullMemory)
}
