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

// cgroup finds the process's folder in the cgroup2 file system.
type cgroup struct {
	path, folder string // the last answer, as the list of mounts can be long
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

// cgroupPoints are where a cgroup's program can judge or redirect a socket's datagrams.
var cgroupPoints = []ebpf.AttachType{
	ebpf.AttachCGroupInetIngress, ebpf.AttachCGroupInetEgress, ebpf.AttachCGroupInet4Connect, ebpf.AttachCGroupInet6Connect,
	ebpf.AttachCGroupUDP4Sendmsg, ebpf.AttachCGroupUDP6Sendmsg, ebpf.AttachCGroupUDP4Recvmsg, ebpf.AttachCGroupUDP6Recvmsg,
}

// programs looks for BPF programs that judge a socket's traffic, and for IPVS.
type programs struct {
	cgroup                  cgroup
	folder, namespace, ipvs *os.File // each may be nil
	failure                 error    // of the last open
	hooks                   hookLinks
	list                    hookList
	found                   string
	known                   bool // found is a reading
}

// open runs in the namespace. It follows the process to another cgroup.
func (p *programs) open() {
	var errs [3]error
	if p.namespace == nil {
		p.namespace, errs[0] = os.Open("/proc/thread-self/ns/net")
	}
	if p.ipvs == nil {
		p.ipvs, _ = os.Open("/proc/thread-self/net/ip_vs") // which exists once the module is loaded
	}
	var folder string
	folder, errs[1] = p.cgroup.find()
	if folder != "" && (p.folder == nil || p.folder.Name() != folder) {
		_ = p.folder.Close()
		p.folder, errs[1] = os.Open(folder)
	}
	errs[2] = p.list.open()
	p.failure = errors.Join(errs[:]...)
}

func (p *programs) close() {
	p.list.close()
	for _, f := range []*os.File{p.folder, p.namespace, p.ipvs} {
		_ = f.Close()
	}
}

// read names what it finds, or returns "". It works from any namespace.
func (p *programs) read() string {
	if p.ipvs != nil {
		const headings = 3
		if text, _ := reread(p.ipvs); strings.Count(text, "\n") > headings {
			return "IPVS has services (see `ipvsadm -L`)"
		}
	}
	found, err := p.find()
	if err == nil {
		p.found, p.known = found, true
	} else if !p.known {
		return unreadable("a cgroup's BPF program", err)
	}
	return p.found
}

func (p *programs) find() (string, error) {
	if p.folder != nil {
		if found, err := attached(int(p.folder.Fd()), unix.BPF_F_QUERY_EFFECTIVE, cgroupPoints...); found || err != nil {
			return "a cgroup's BPF program judges the process's datagrams (see `bpftool cgroup tree`)", err
		}
	}
	if p.failure != nil {
		return "", p.failure
	}
	if found, err := attached(int(p.namespace.Fd()), 0, ebpf.AttachSkLookup); found || err != nil {
		return "an sk_lookup BPF program picks the sockets (see `bpftool link`)", err
	}
	found, err := p.list.hasProgram()
	for _, hook := range p.hooks.read() {
		found = found || hook != unix.NF_INET_FORWARD
	}
	if found {
		return "a BPF program is on a netfilter hook (see `bpftool net`)", nil
	}
	return "", err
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
