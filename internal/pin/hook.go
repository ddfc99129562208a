package pin

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
)

const linkName, slotPrefix = "link", "slot-"

// A hook is where the program runs: a link to the interface, or a slot in another
// program's tail-call array. The state says which programs are ours.
type hook interface {
	name() string // of its pin
	attached(s state) (bool, error)
	replace(s state, prog *ebpf.Program) error
	detach(s state) error
	Close() error
}

type linkHook struct {
	link.Link
	device device
}

func (linkHook) name() string { return linkName }

func (h linkHook) attached(state) (bool, error) {
	here, err := h.locate()
	if _, moved := errors.AsType[movedError](err); moved {
		return false, nil
	}
	return here, err
}

// locate reports whether the link is on the folder's interface. If it is on another,
// that is a movedError. The link's index does not tell: each namespace has its own.
func (h linkHook) locate() (here bool, err error) {
	xdp, err := h.device.xdp() // first, so that a detach meanwhile is not taken for a move
	if err != nil {
		return false, err
	}
	info, err := h.Info()
	switch {
	case err != nil:
		return false, fmt.Errorf("read the XDP program's link: %w", err)
	case info.XDP() == nil || info.XDP().Ifindex == 0:
		return false, nil
	// Beside an offloaded program, the kernel gives no single ID.
	case int(info.XDP().Ifindex) == h.device.index && xdp.Attached && (xdp.ProgId == uint32(info.Program) || xdp.ProgId == 0):
		return true, nil
	}
	return false, movedError{uint32(info.ID)}
}

func (h linkHook) replace(_ state, prog *ebpf.Program) error { return h.Update(prog) }

func (h linkHook) detach(state) error { return h.Detach() }

// Slot is an entry of the tail-call array that is pinned at Array.
type Slot struct {
	Array string
	Index uint32
}

// ParseSlot reads "PATH:INDEX".
func ParseSlot(s string) (Slot, error) {
	colon := strings.LastIndexByte(s, ':')
	index, err := strconv.ParseUint(s[colon+1:], 10, 32)
	if colon < 1 || err != nil {
		return Slot{}, errors.New("give a pinned tail-call array and an index in it, such as /sys/fs/bpf/root/programs:3")
	}
	return Slot{s[:colon], uint32(index)}, nil
}

type slotHook struct {
	array  *ebpf.Map
	index  uint32
	folder *Folder
}

func (f *Folder) openSlot(s Slot) (*slotHook, error) {
	array, err := ebpf.LoadPinnedMap(s.Array, nil)
	if errors.Is(err, unix.EACCES) { // the array stays its owner's
		array, err = ebpf.LoadPinnedMap(s.Array, &ebpf.LoadPinOptions{ReadOnly: true})
	}
	if err != nil {
		return nil, fmt.Errorf("open the tail-call array %s: %w", advice.Printable(s.Array), err)
	}
	h := &slotHook{array: array, index: s.Index, folder: f}
	switch {
	case array.Type() != ebpf.ProgramArray:
		err = advice.Add(unix.ENOEXEC, fmt.Sprintf("%s is a map of type %v: name a tail-call array", advice.Printable(s.Array), array.Type()))
	case s.Index >= array.MaxEntries():
		err = advice.Add(unix.ERANGE, fmt.Sprintf("%s has the slots 0 to %d: name one of them", advice.Printable(s.Array), array.MaxEntries()-1))
	}
	if err != nil {
		_ = array.Close()
		return nil, err
	}
	return h, nil
}

func (h *slotHook) name() string { return fmt.Sprint(slotPrefix, h.index) }

// occupant returns the ID of the program in the slot, or 0.
func (h *slotHook) occupant() (id uint32, err error) {
	if err = h.array.Lookup(h.index, &id); errors.Is(err, ebpf.ErrKeyNotExist) {
		return 0, nil
	}
	return id, err
}

// hasRoot reports whether the interface has a program that could call the slot's.
func (h *slotHook) hasRoot() (bool, error) {
	xdp, err := h.folder.device.xdp()
	return xdp.Attached, err
}

func (h *slotHook) attached(s state) (bool, error) {
	if id, err := h.occupant(); !s.owns(id) {
		return false, err
	}
	return h.hasRoot()
}

// vacant fails unless a program of ours could go into the slot, and be called.
func (h *slotHook) vacant(s state) error {
	id, err := h.occupant()
	if err != nil {
		return err
	}
	if id != 0 && !s.owns(id) {
		if name := h.folder.folderOf(id); name != "" {
			return advice.Add(unix.EBUSY, fmt.Sprintf("slot %d holds our program for another interface, or for this one in the network namespace that it has left: "+
				"attach to a free slot, or empty this one with `bpftool map delete` and run `sudo rm -r %s`", h.index, advice.Quote(filepath.Join(h.folder.parent, name))))
		}
		return advice.Add(unix.EBUSY, fmt.Sprintf("slot %d holds another program, with ID %d: run `xdpfab detach` if it was ours before, and attach to a free slot", h.index, id))
	}
	root, err := h.hasRoot()
	if err == nil && !root {
		err = advice.Add(unix.ENOLINK, fmt.Sprintf("the interface has no XDP program that could call slot %d: attach that first, or run `xdpfab detach` and do without a slot", h.index))
	}
	return err
}

func (h *slotHook) replace(s state, prog *ebpf.Program) error {
	if err := h.vacant(s); err != nil {
		return err
	}
	return h.array.Put(h.index, prog)
}

func (h *slotHook) detach(s state) error {
	if id, err := h.occupant(); !s.owns(id) {
		return err
	}
	return h.array.Delete(h.index)
}

func (h *slotHook) Close() error { return h.array.Close() }

func (h *slotHook) same(other *slotHook) bool {
	a, errA := h.array.Info()
	b, errB := other.array.Info()
	if errA != nil || errB != nil {
		return false
	}
	idA, _ := a.ID()
	idB, _ := b.ID()
	return idA == idB && h.index == other.index
}

// findHook returns nil if the folder has none, or a link that was detached.
func (f *Folder) findHook() (hook, error) {
	names, err := f.dir.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		var index uint32
		if _, err := fmt.Sscanf(name, slotPrefix+"%d", &index); err == nil {
			h, err := f.openSlot(Slot{f.path(name), index})
			if err != nil {
				return nil, err
			}
			return h, nil
		}
	}
	l, err := link.LoadPinnedLink(f.path(linkName), nil)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	h := linkHook{l, f.device}
	if here, err := h.locate(); !here {
		return nil, errors.Join(err, l.Close())
	}
	return h, nil
}
