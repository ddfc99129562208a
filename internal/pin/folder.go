// Package pin keeps an interface's XDP program in a folder on bpffs, where it
// outlives its users. It knows the part of the layout that holds for every
// layout version: the folder, its lock, the state, and the link or the slot.
//
// The folder's user may be less privileged than the caller. So every name is
// resolved from the open folder, which is never a symbolic link.
//
// # What holds in every version
//
// Each interface has a folder net<cookie>-if<index>, with the network namespace's
// SO_NETNS_COOKIE and the interface's index in decimal. For a VLAN it is the parent's, and
// a bond has one for each member. Everything in such a folder is xdpfab's, and nothing
// else is touched. Its owner holds an exclusive flock on it, and only the owner changes
// anything. Numbers are in the host's byte order.
//
//   - state is an array with one entry of four u32: the layout version, the ID of our
//     program, the ID of the one that it is replacing, and zero.
//   - link is the XDP link. In its place, slot-<index> is another program's tail-call
//     array, which others may only read. The slot is ours while it holds an ID from state.
//   - no-ipsec is an empty folder, if that was promised.
//
// To replace a program, write state with version 0 and both IDs, update the link or the
// slot, remove all names but those above, pin the new maps, and write the version last.
// Version 0 is never valid, so the next owner finishes what a crash interrupted.
//
// A folder is renamed, under its lock, when its link turns out to hold the program of an
// interface with another cookie or index. If a new interface needs the name first, the
// folder gets the suffix -moved<link ID> until its own interface is opened.
package pin

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
)

const noIPsecName = "no-ipsec"

// Folder is one interface's folder, locked. It is safe for concurrent use.
type Folder struct {
	dir          *os.File
	parent, name string
	device       device
	locked       bool

	mu    sync.Mutex // guards the rest
	hook  hook       // nil while nothing is attached
	state state
}

// locate returns the folder of an interface of the calling thread's namespace. An
// index survives renaming, and the cookie tells namespaces apart.
func locate(parent string, ifindex int) (string, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	return filepath.Join(parent, fmt.Sprintf("net%d-if%d", cookie, ifindex)), err
}

// Own locks the folder of an interface below parent, and makes both if need be. If
// another process has it, the error is EBUSY.
func Own(parent string, ifindex int) (*Folder, error) {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	f := &Folder{parent: parent, device: device{ifindex, handle}}
	if err = f.open(); err != nil {
		_ = f.Close()
	}
	switch {
	case err == nil:
		return f, nil
	case errors.Is(err, unix.EWOULDBLOCK):
		return nil, advice.Add(unix.EBUSY, fmt.Sprintf("another process owns the program pinned in %s: let it close its endpoints, or stop it", advice.Printable(parent)))
	case errors.Is(err, unix.EACCES):
		return nil, advice.Add(unix.EACCES, fmt.Sprintf("this user may not use the pins: let it enter the folders above them, run `sudo chown %d %s`, "+
			"and then `sudo xdpfab attach IFACE --pin %[2]s` again, with the same flags", os.Geteuid(), advice.Quote(parent)))
	case errors.Is(err, unix.EPERM) && strings.Contains(parent, "."):
		return nil, advice.Add(unix.EINVAL, "bpffs takes no dot in a name: choose another folder than "+advice.Printable(parent))
	case advice.Has(err):
		return nil, err
	}
	return nil, fmt.Errorf("open the pins in %s: %w", advice.Printable(parent), err)
}

func (f *Folder) openByName() error {
	if err := onBPFFS(f.parent); err != nil {
		return err
	}
	path, err := locate(f.parent, f.device.index)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(f.parent, 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if f.dir, err = openFolder(path); err != nil {
		return err
	}
	f.name = filepath.Base(path)
	return f.lockAndRead()
}

func openFolder(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
}

func (f *Folder) lockAndRead() error {
	if err := unix.Flock(f.fd(), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return err
	}
	f.locked = f.hasName()
	if !f.locked { // its last owner has just removed or renamed it
		return unix.EWOULDBLOCK
	}
	return f.read()
}

func (f *Folder) hasName() bool {
	have, errHave := f.dir.Stat()
	named, errNamed := os.Lstat(f.path("../" + f.name))
	return errHave == nil && errNamed == nil && os.SameFile(have, named)
}

// onBPFFS checks the nearest folder that exists, so that none is made elsewhere.
func onBPFFS(path string) error {
	var stat unix.Statfs_t
	dir, err := path, unix.Statfs(path, &stat)
	for errors.Is(err, unix.ENOENT) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		err = unix.Statfs(dir, &stat)
	}
	if err == nil && uint32(stat.Type) != unix.BPF_FS_MAGIC {
		return advice.Add(unix.EINVAL, advice.Printable(path)+" is not on bpffs: name a folder below /sys/fs/bpf, after `sudo mount -t bpf bpf /sys/fs/bpf` if nothing is mounted there")
	}
	return err
}

func (f *Folder) fd() int { return int(f.dir.Fd()) }

func (f *Folder) path(name string) string { return fmt.Sprintf("/proc/self/fd/%d/%s", f.fd(), name) }

// Map opens a pinned map.
func (f *Folder) Map(name string) (*ebpf.Map, error) { return ebpf.LoadPinnedMap(f.path(name), nil) }

// Give hands the folder and our pins to the parent's owner. That is how a service
// gets what root has pinned for it. A caller that may not change owners keeps them.
func (f *Folder) Give() {
	var parent unix.Stat_t
	if unix.Fstatat(f.fd(), "..", &parent, 0) != nil {
		return
	}
	entries, _ := os.ReadDir(f.path(""))
	for _, e := range entries {
		fd, err := unix.Openat(f.fd(), e.Name(), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		if !mayBeProgramArray(fd) {
			_ = unix.Fchownat(fd, "", int(parent.Uid), int(parent.Gid), unix.AT_EMPTY_PATH)
		}
		_ = unix.Close(fd)
	}
	_ = f.dir.Chown(int(parent.Uid), int(parent.Gid))
}

// mayBeProgramArray looks for the other program's tail-call array by its type, as the
// folder's user can rename the pin. A pin that does not open counts as one.
func mayBeProgramArray(pin int) bool {
	var stat unix.Stat_t
	if unix.Fstat(pin, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return false
	}
	m, err := ebpf.LoadPinnedMap(fmt.Sprint("/proc/self/fd/", pin), &ebpf.LoadPinOptions{ReadOnly: true})
	if err != nil {
		// A program opens and is found to be no map. A link cannot be opened read-only.
		errno, refused := errors.AsType[unix.Errno](err)
		return refused && errno != unix.EINVAL
	}
	defer m.Close()
	return m.Type() == ebpf.ProgramArray
}

// prune removes every name that keep refuses.
func (f *Folder) prune(keep func(name string) bool) error {
	root, err := os.OpenRoot(f.path(""))
	if err != nil {
		return err
	}
	defer root.Close()
	entries, err := fs.ReadDir(root.FS(), ".")
	for _, e := range entries {
		if !keep(e.Name()) {
			err = errors.Join(err, root.RemoveAll(e.Name()))
		}
	}
	return err
}

// Close gives up the lock, and leaves what is pinned. A folder without pins goes.
func (f *Folder) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.device.netlink.Close()
	return f.unlock()
}

func (f *Folder) unlock() error {
	f.dropHook()
	if f.dir == nil {
		return nil
	}
	if f.locked {
		_ = unix.Unlinkat(f.fd(), "../"+f.name, unix.AT_REMOVEDIR)
	}
	// A child between fork and exec shares the descriptor, and would keep the lock.
	err := errors.Join(unix.Flock(f.fd(), unix.LOCK_UN), f.dir.Close())
	f.dir, f.locked = nil, false
	return err
}

// DeclareNoIPsec records, or takes back, the operator's word that the namespace has
// no IPsec policies and will get none.
func DeclareNoIPsec(parent string, ifindex int, declared bool) error {
	path, err := locate(parent, ifindex)
	if err != nil {
		return err
	}
	dir, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if declared {
		err = unix.Mkdirat(dir, noIPsecName, 0o755)
	} else {
		err = unix.Unlinkat(dir, noIPsecName, unix.AT_REMOVEDIR)
	}
	if errors.Is(err, unix.EEXIST) || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// NoIPsec reports what DeclareNoIPsec has recorded.
func NoIPsec(parent string, ifindex int) bool {
	path, err := locate(parent, ifindex)
	return err == nil && unix.Access(filepath.Join(path, noIPsecName), unix.F_OK) == nil
}
