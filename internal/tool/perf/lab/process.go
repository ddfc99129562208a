package lab

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/testenv"
)

// A process inherits these descriptors.
const (
	controlFD = 3 + iota
	countersFD
)

// counterSize keeps each flow's shared counter apart from the others in the cache.
const counterSize = 128

// process is an agent in a child process.
type process struct {
	*agent.Remote
	cmd  *exec.Cmd
	conn net.Conn
}

func newCounters() (*os.File, error) {
	fd, err := unix.MemfdCreate("counters", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	f := os.NewFile(uintptr(fd), "counters")
	if err := f.Truncate(agent.MaxFlows * counterSize); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// splitCores shares out the cores that this process may use. With one, both
// sides get it.
func splitCores(most int) (a, b unix.CPUSet, err error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return a, b, os.NewSyscallError("sched_getaffinity", err)
	}
	each := min(most, allowed.Count()/2)
	if each == 0 {
		return allowed, allowed, nil
	}
	for cpu := 0; b.Count() < each; cpu++ {
		switch {
		case !allowed.IsSet(cpu):
		case a.Count() < each:
			a.Set(cpu)
		default:
			b.Set(cpu)
		}
	}
	return a, b, nil
}

// placement is how the kernel schedules a process.
type placement struct {
	cores unix.CPUSet
	// batch keeps it from preempting a NAPI thread each time that has delivered a
	// few packets.
	batch bool
}

// around runs fn with the calling thread, which is locked, placed as p says.
func (p placement) around(fn func() error) (err error) {
	var cores unix.CPUSet
	if err := cmp.Or(unix.SchedGetaffinity(0, &cores), unix.SchedSetaffinity(0, &p.cores)); err != nil {
		return os.NewSyscallError("sched_setaffinity", err)
	}
	defer func() { err = cmp.Or(err, unix.SchedSetaffinity(0, &cores)) }()
	if !p.batch {
		return fn()
	}
	before, err := unix.SchedGetAttr(0, 0)
	if err == nil {
		err = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_BATCH, Nice: before.Nice}, 0)
	}
	if err != nil {
		return os.NewSyscallError("sched_setattr", err)
	}
	return cmp.Or(fn(), unix.SchedSetAttr(0, before, 0))
}

func start(name string, host *testenv.Host, place placement, program string, args []string, counters *os.File) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "control"), os.NewFile(uintptr(fds[1]), "control")
	defer ours.Close()
	defer theirs.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}

	cmd := exec.Command(cmp.Or(program, self), args...)
	cmd.Stderr, cmd.ExtraFiles = os.Stderr, []*os.File{theirs, counters}
	// In a group of its own it outlives Ctrl-C and can be asked for its counts.
	// It ends when the control connection does.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// A child inherits the namespace and the placement of the thread that starts it.
	if err := host.Do(func() error { return place.around(cmd.Start) }); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	return &process{agent.NewRemote(name, conn), cmd, conn}, nil
}

// stop ends p, which holds nothing that outlives it. p may be nil.
func (p *process) stop() {
	if p != nil {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
		_ = p.conn.Close()
	}
}

// Serve is the life of one of a lab's processes.
func Serve() error {
	conn, err := net.FileConn(os.NewFile(controlFD, "control"))
	if err != nil {
		return fmt.Errorf("an agent is started by its lab, not by hand: %w", err)
	}
	mem, err := unix.Mmap(countersFD, 0, agent.MaxFlows*counterSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return os.NewSyscallError("mmap", err)
	}
	seen := func(flow int) *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&mem[flow*counterSize])) }
	// An error means that the lab is gone, or will report the same.
	_ = agent.Serve(conn, &agent.Session{Seen: seen}, false)
	return nil
}
