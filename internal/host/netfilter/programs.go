//go:build linux

package netfilter

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// cgroup finds the process's folder in the cgroup2 file system. Only the
// goroutine that reads the ruleset uses it.
type cgroup struct {
	path, folder string // the last answer, as the list of mounts can be long
	read         bool   // its programs have been read once
}

var errNoCgroupMount = errors.New("cgroup2 is not mounted")

// find returns "" where the kernel has no cgroup2 hierarchy.
func (c *cgroup) find() (string, error) {
	text, err := os.ReadFile("/proc/self/cgroup")
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return "", err
	}
	_, path, found := strings.Cut("\n"+string(text), "\n0::")
	if !found {
		return "", nil
	}
	path, _, _ = strings.Cut(path, "\n")
	if path == c.path {
		return c.folder, nil
	}
	// `ip netns exec` hides the mount, but process 1 still has it.
	for _, process := range []string{"/proc/self", "/proc/1"} {
		if folder := mounted(process, path); folder != "" {
			c.path, c.folder = path, folder
			return folder, nil
		}
	}
	return "", errNoCgroupMount
}

// mounted returns the folder of a cgroup among a process's mounts, or "".
func mounted(process, path string) string {
	mounts, _ := os.ReadFile(process + "/mountinfo")
	for line := range strings.Lines(string(mounts)) {
		if !strings.Contains(line, " - cgroup2 ") {
			continue
		}
		fields := strings.Fields(line)
		root, mountPoint := fields[3], fields[4]
		below, err := filepath.Rel(root, path)
		if err != nil || !filepath.IsLocal(below) || strings.HasPrefix(root, "/..") {
			continue
		}
		folder := filepath.Join(process, "root", mountPoint, below)
		if fs := new(unix.Statfs_t); unix.Statfs(folder, fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC {
			return folder
		}
	}
	return ""
}

// readPrograms looks for BPF programs that judge a socket's traffic. It runs in
// the namespace.
func (w *Watcher) readPrograms() {
	found, err := w.cgroup.programs()
	if err == nil && found.what == "" {
		var steers bool
		if steers, err = attachedToFile("/proc/thread-self/ns/net", 0, ebpf.AttachSkLookup); steers {
			found.what = "an sk_lookup BPF program"
		}
	}
	if err != nil {
		if w.cgroup.read {
			return
		}
		found = finding{what: unreadable("a cgroup's BPF program", err).what, unsure: true}
	}
	w.cgroup.read = err == nil
	w.mu.Lock()
	defer w.mu.Unlock()
	w.facts.replace(&w.facts.programs, found)
}

func (c *cgroup) programs() (found finding, err error) {
	folder, err := c.find()
	if folder == "" {
		return found, err
	}
	const inherited = unix.BPF_F_QUERY_EFFECTIVE
	if found.redirects, err = attachedToFile(folder, inherited, ebpf.AttachCGroupUDP4Sendmsg, ebpf.AttachCGroupUDP6Sendmsg); err != nil {
		return found, err
	}
	filters, err := attachedToFile(folder, inherited,
		ebpf.AttachCGroupInetIngress, ebpf.AttachCGroupInetEgress, ebpf.AttachCGroupUDP4Recvmsg, ebpf.AttachCGroupUDP6Recvmsg)
	if filters || found.redirects {
		found.what = "a cgroup's BPF program"
	}
	return found, err
}

func attachedToFile(name string, flags uint32, points ...ebpf.AttachType) (bool, error) {
	f, err := os.Open(name)
	if err != nil {
		return false, err
	}
	defer func() { _ = f.Close() }()
	return attached(int(f.Fd()), flags, points...)
}

// attached reports whether a program is at any of the points of target, which is
// a descriptor or an interface's index.
func attached(target int, flags uint32, points ...ebpf.AttachType) (bool, error) {
	for _, point := range points {
		result, err := link.QueryPrograms(link.QueryOptions{Target: target, Attach: point, QueryFlags: flags})
		switch {
		case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOSYS): // the kernel has no such point
		case errors.Is(err, ebpf.ErrNotSupported): // how the library reports a kernel that refuses its probe
			return false, unix.EPERM
		case err != nil:
			return false, err
		case len(result.Programs) > 0:
			return true, nil
		}
	}
	return false, nil
}
