package pin

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The kernel keeps an interface's XDP program when the interface moves to another
// namespace, where its folder has another name. This file renames the folder.

// device is the folder's interface.
type device struct {
	index   int
	netlink *netlink.Handle // in its namespace
}

// xdp returns what the kernel says of its XDP program: nothing, if it is gone.
func (d device) xdp() (netlink.LinkXdp, error) {
	l, err := d.netlink.LinkByIndex(d.index)
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone {
		return netlink.LinkXdp{}, nil
	}
	if err != nil || l.Attrs().Xdp == nil {
		return netlink.LinkXdp{}, err
	}
	return *l.Attrs().Xdp, nil
}

// movedError says that the folder's link serves an interface which has left.
type movedError struct{ link uint32 }

func (movedError) Error() string { return "their interface has moved to another network namespace" }

// open locks and reads the interface's folder, wherever a move has left it.
func (f *Folder) open() error {
	err := f.openByName()
	if moved, ok := errors.AsType[movedError](err); ok {
		// Another interface has the index now. Removing the link would strip the first.
		err = f.rename(fmt.Sprintf("%s-moved%d", f.name, moved.link))
		if err = errors.Join(err, f.unlock()); err == nil {
			err = f.openByName()
		}
	}
	if err != nil || f.hook != nil {
		return err
	}
	xdp, err := f.device.xdp()
	if name := f.folderOf(xdp.ProgId); name != "" {
		return f.takeOver(name)
	}
	return err
}

func (f *Folder) rename(name string) error {
	err := unix.Renameat(f.fd(), "../"+f.name, f.fd(), "../"+name)
	if err == nil {
		f.name = name
	}
	return err
}

// neighbour opens another folder of the same parent, without locking it.
func (f *Folder) neighbour(name string) (*Folder, error) {
	dir, err := openFolder(f.path("../" + name))
	return &Folder{dir: dir, parent: f.parent, name: name, device: f.device}, err
}

// folderOf returns the name of another folder whose program has that ID, or "".
func (f *Folder) folderOf(program uint32) string {
	if program == 0 {
		return ""
	}
	entries, _ := os.ReadDir(f.path(".."))
	for _, e := range entries {
		if ours, _ := filepath.Match("net[0-9]*-if[0-9]*", e.Name()); !ours || e.Name() == f.name {
			continue
		}
		if other, err := f.neighbour(e.Name()); err == nil {
			err = other.readState()
			_ = other.dir.Close()
			if err == nil && other.state.owns(program) {
				return e.Name()
			}
		}
	}
	return ""
}

// takeOver puts the folder that the interface had before its move in the place of f,
// which has no hook.
func (f *Folder) takeOver(name string) error {
	old, err := f.neighbour(name)
	if err != nil {
		return err
	}
	defer func() { _ = old.unlock() }()
	if err := old.lockAndRead(); err != nil {
		return err
	}
	if _, linked := old.hook.(linkHook); !linked {
		return nil
	}
	// The declaration that there is no IPsec was about the old namespace.
	if err := old.prune(func(name string) bool { return name != noIPsecName }); err != nil {
		return err
	}
	if err := f.remove(); err != nil {
		return err
	}
	if err := old.rename(f.name); err != nil {
		return err
	}
	f.dir, old.dir = old.dir, f.dir
	f.hook, old.hook = old.hook, nil
	f.state = old.state
	return nil
}
