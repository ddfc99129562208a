package pin

import (
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
)

const stateName = "state"

// state is the one entry of the map of that name.
type state struct {
	Version uint32 // of the other maps' layout; 0 while they are being replaced
	Program uint32 // the ID of our program
	Former  uint32 // and of the one that it is replacing
	_       uint32
}

func (s state) owns(id uint32) bool { return id != 0 && (id == s.Program || id == s.Former) }

// Contents is what gets pinned.
type Contents struct {
	Version uint32
	Program *ebpf.Program
	Maps    map[string]*ebpf.Map
}

func (f *Folder) read() (err error) {
	if err = f.readState(); err == nil || errors.Is(err, os.ErrNotExist) {
		f.hook, err = f.findHook()
	}
	return err
}

func (f *Folder) readState() error {
	f.state = state{}
	m, err := f.Map(stateName)
	if err != nil {
		return err
	}
	return errors.Join(m.Lookup(uint32(0), &f.state), m.Close())
}

func (f *Folder) write(s state) error {
	m, err := f.Map(stateName)
	if errors.Is(err, os.ErrNotExist) {
		if m, err = ebpf.NewMap(&ebpf.MapSpec{Name: "xdpfab_state", Type: ebpf.Array, KeySize: 4, ValueSize: 16, MaxEntries: 1}); err == nil {
			err = m.Pin(f.path(stateName))
		}
	}
	defer m.Close()
	if err == nil {
		err = m.Put(uint32(0), s)
	}
	if err == nil {
		f.state = s
	}
	return err
}

func (f *Folder) current() (hook, state) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.hook, f.state
}

// Version returns the layout version of the pinned maps, or 0.
func (f *Folder) Version() uint32 {
	_, s := f.current()
	return s.Version
}

// Hooked reports whether the program has its place: a link that was attached when
// the folder was opened, or a slot.
func (f *Folder) Hooked() bool {
	h, _ := f.current()
	return h != nil
}

// Attached reports whether the program is in its place. It waits for the RTNL lock.
func (f *Folder) Attached() (bool, error) {
	h, s := f.current()
	if h == nil {
		return false, nil
	}
	return h.attached(s)
}

// Attach gives a folder that is not Hooked a link.
func (f *Folder) Attach(opts link.XDPOptions, c Contents) error {
	if opts.Interface != f.device.index {
		return fmt.Errorf("the pins are for interface %d: %w", f.device.index, unix.ENODEV)
	}
	l, err := link.AttachXDP(opts)
	if err != nil {
		return err
	}
	return f.hookUp(linkHook{l, f.device}, c, func() error { return l.Pin(f.path(linkName)) })
}

// Occupy gives a folder that is not Hooked a slot.
func (f *Folder) Occupy(s Slot, c Contents) error {
	h, err := f.openSlot(s)
	if err != nil {
		return err
	}
	return f.hookUp(h, c, func() error {
		// Pinning a map that was opened from a pin would move that pin.
		fd, err := unix.FcntlInt(uintptr(h.array.FD()), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		array, err := ebpf.NewMapFromFD(fd)
		if err != nil {
			return err
		}
		defer array.Close()
		if err := array.Pin(f.path(h.name())); err != nil {
			return err
		}
		// The folder's user gets to read it, and no say over the other slots.
		if err := f.makeReadable(h.name()); err != nil {
			return err
		}
		return h.replace(f.state, c.Program)
	})
}

func (f *Folder) makeReadable(name string) error {
	root, err := os.OpenRoot(f.path(""))
	if err != nil {
		return err
	}
	return errors.Join(root.Chmod(name, 0o644), root.Close())
}

// hookUp installs c under a new hook, or leaves an empty folder.
func (f *Folder) hookUp(h hook, c Contents, place func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hook = h
	err := f.prune(func(name string) bool { return name == noIPsecName }) // what a detached link has left
	if err == nil {
		err = f.install(c, place)
	}
	if err != nil {
		_ = f.remove()
	}
	return err
}

// Replace puts c in the place of a Hooked folder's program. Each frame meets the
// old program or the new.
func (f *Folder) Replace(c Contents) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.install(c, func() error { return f.hook.replace(f.state, c.Program) })
}

// install writes the version last, so that the next owner mends what a crash leaves.
func (f *Folder) install(c Contents, place func() error) error {
	info, err := c.Program.Info()
	if err != nil {
		return err
	}
	id, _ := info.ID()
	before, during := f.state, state{Program: uint32(id), Former: f.state.Program}
	if slot, ok := f.hook.(*slotHook); ok {
		if occupant, _ := slot.occupant(); before.owns(occupant) {
			during.Former = occupant
		}
	}
	if err := f.write(during); err != nil {
		return err
	}
	if err := place(); err != nil {
		return errors.Join(err, f.write(before))
	}
	err = f.prune(func(name string) bool { return name == stateName || name == noIPsecName || name == f.hook.name() })
	if err != nil {
		return err
	}
	for name, m := range c.Maps {
		if err := m.Pin(f.path(name)); err != nil {
			return err
		}
	}
	f.Give()
	return f.write(state{Version: c.Version, Program: uint32(id)})
}

// Expect fails unless the folder's hook is that slot.
func (f *Folder) Expect(s Slot) error {
	want, err := f.openSlot(s)
	if err != nil {
		return err
	}
	defer want.Close()
	h, _ := f.current()
	if have, ok := h.(*slotHook); !ok || !have.same(want) {
		return advice.Add(unix.EEXIST, fmt.Sprintf("the program in %s is not in that slot: `xdpfab detach` without --slot takes it from where it is", advice.Printable(f.parent)))
	}
	return nil
}

// Remove detaches the program, of whichever version, and removes its pins. A slot
// that now holds another program stays as it is.
func (f *Folder) Remove() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.remove()
}

func (f *Folder) remove() error {
	if f.hook != nil {
		if err := f.hook.detach(f.state); err != nil {
			return err
		}
	}
	f.dropHook()
	f.state = state{}
	return f.prune(func(string) bool { return false })
}

func (f *Folder) dropHook() {
	if f.hook != nil {
		_ = f.hook.Close()
		f.hook = nil
	}
}
