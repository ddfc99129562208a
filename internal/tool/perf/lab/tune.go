package lab

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/testenv"
)

// throughNAPI makes b take a's kernel traffic as a NIC would, in a poll loop
// with GRO. veth does that only for a sender that has no TSO.
func throughNAPI(a, b *testenv.Link, on bool) error {
	for _, tso := range []string{"tx-tcp-segmentation", "tx-tcp6-segmentation", "tx-tcp-ecn-segmentation", "tx-tcp-mangleid-segmentation"} {
		if err := a.SetFeature(tso, !on); err != nil {
			return err
		}
	}
	return b.SetFeature("rx-gro", on)
}

// tune runs b's poll loop in kernel threads on cores, and returns their IDs.
// A qdisc makes a wait for them, where it would otherwise drop.
func tune(a, b *testenv.Link, cores unix.CPUSet) ([]int, error) {
	if err := cmp.Or(rename(b), throughNAPI(a, b, true)); err != nil {
		return nil, err
	}
	nl := a.Host.Netlink()
	link, err := nl.LinkByIndex(a.Index)
	if err == nil {
		// pfifo takes its limit from the queue length: more than any window.
		attrs := netlink.QdiscAttrs{LinkIndex: a.Index, Parent: netlink.HANDLE_ROOT, Handle: netlink.MakeHandle(1, 0)}
		err = cmp.Or(nl.LinkSetTxQLen(link, 1<<14), nl.QdiscAdd(&netlink.GenericQdisc{QdiscAttrs: attrs, QdiscType: "pfifo"}))
	}
	if err != nil {
		return nil, fmt.Errorf("add a pfifo qdisc: %w", err)
	}
	if err := b.Host.Do(func() error { return writeSysfs("class/net/"+b.Name+"/threaded", "1") }); err != nil {
		return nil, fmt.Errorf("turn on threaded NAPI: %w: leave out --tuned", err)
	}
	threads := threadsNamed(func(name string) bool { return strings.HasPrefix(name, "napi/"+b.Name+"-") })
	if len(threads) == 0 {
		return nil, errors.New("the NAPI threads are hidden, as in a container: use the host's PID namespace, or leave out --tuned")
	}
	for _, pid := range threads {
		if err := unix.SchedSetaffinity(pid, &cores); err != nil {
			return nil, fmt.Errorf("pin a NAPI thread: %w: it needs CAP_SYS_NICE", err)
		}
	}
	return threads, nil
}

// rename gives l a name that no other namespace is likely to have. Threads are
// named after their interface, and must not be taken for another's.
func rename(l *testenv.Link) error {
	if err := l.Down(); err != nil {
		return err
	}
	name := fmt.Sprintf("x%08x", rand.Uint32())
	if err := l.Host.Netlink().LinkSetName(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: l.Index}}, name); err != nil {
		return fmt.Errorf("rename %s: %w", l.Name, err)
	}
	l.Name = name
	return l.Up()
}

// writeSysfs writes to a sysfs that is mounted nowhere and shows the calling
// thread's network namespace. /sys shows the machine's.
func writeSysfs(path, value string) error {
	fs, err := unix.Fsopen("sysfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("fsopen", err)
	}
	defer unix.Close(fs)
	if err := unix.FsconfigCreate(fs); err != nil {
		return os.NewSyscallError("fsconfig", err)
	}
	root, err := unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("fsmount", err)
	}
	defer unix.Close(root)
	fd, err := unix.Openat(root, path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open", err)
	}
	_, err = unix.Write(fd, []byte(value))
	return os.NewSyscallError("write", cmp.Or(err, unix.Close(fd)))
}

// softirqThreads finds none in a container, which hides them.
func softirqThreads(cores unix.CPUSet) []int {
	return threadsNamed(func(name string) bool {
		number, found := strings.CutPrefix(name, "ksoftirqd/")
		core, err := strconv.Atoi(number)
		return found && err == nil && cores.IsSet(core)
	})
}

func threadsNamed(matches func(name string) bool) (pids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/comm") // the pattern is valid
	for _, file := range files {
		if name, err := os.ReadFile(file); err == nil && matches(strings.TrimSpace(string(name))) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			pids = append(pids, pid)
		}
	}
	return pids
}

// cpuTime reads the CPU clock of another process. It is 0 for one that is gone.
func cpuTime(pid int) time.Duration {
	const schedClock = 2
	var t unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|schedClock), &t)
	return time.Duration(t.Nano())
}
