package bpf

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/pin"
)

// layoutVersion names the maps of maps.h and what the program does with them.
// testdata/layout2.json records their types and sizes.
//
// There is a socket for each endpoint and each of the interface's most RX queues. An
// endpoint's base is the index of its first socket. A new owner of the pins
//
//   - empties rules, peers, locals, sources, group_sources and flows;
//   - writes an entry of epochs or valves, and zeroes one of counters, before its use;
//   - finds sockets emptied by the kernel;
//   - counts generation on, and leaves trails, cache and runs as they are.
const layoutVersion = 2

// LoadPinned is [Load] for a program that outlives the process, in the folder dir on
// bpffs. It serves one interface of the calling thread's network namespace, and has
// one owner at a time: until Close or the end of the process, others get EBUSY.
//
// If [Program.Attached] is then false, call [Program.Attach] or [Program.AttachSlot].
// Otherwise the program was there, and has lost its last owner's rules. That needs
// no capability. One of another version, or with too few sockets, has been replaced
// without a detach, which needs those of Load.
func LoadPinned(dir string, ifindex, sockets int) (*Program, error) {
	p, err := newProgram(sockets)
	if err != nil {
		return nil, err
	}
	if p.folder, err = pin.Own(dir, ifindex); err != nil {
		return nil, err
	}
	if err := p.takeOver(dir, sockets); err != nil {
		return nil, errors.Join(err, p.objs.Close(), p.folder.Close())
	}
	return p, nil
}

func (p *Program) takeOver(dir string, sockets int) error {
	unfit := p.openPinned(sockets)
	if unfit == nil {
		p.folder.Give() // the parent may have a new owner
		return p.clear()
	}
	_ = p.objs.Close()
	p.objs = steerObjects{}
	err := p.load(sockets)
	if errors.Is(err, unix.EPERM) {
		return advice.Add(unix.EPERM, fmt.Sprintf("%v, and loading a program needs CAP_BPF and CAP_NET_ADMIN: run `sudo xdpfab attach IFACE --pin %s`", unfit, advice.Quote(dir)))
	}
	if err != nil || !p.folder.Hooked() {
		return err
	}
	return p.inSomeForm(func(prog *ebpf.Program) error { return p.folder.Replace(p.contents(prog)) }, otherForms...)
}

// openPinned opens the maps of the attached program, or says why that will not do.
func (p *Program) openPinned(sockets int) error {
	attached, err := p.folder.Attached()
	switch {
	case err != nil:
		return err
	case !attached:
		return errors.New("no pinned program is attached")
	case p.folder.Version() != layoutVersion:
		return fmt.Errorf("the pinned program has layout version %d, not %d", p.folder.Version(), layoutVersion)
	}
	for name, field := range p.objs.byName() {
		if *field, err = p.folder.Map(name); err != nil {
			return fmt.Errorf("the pinned map %s does not open (%w)", name, err)
		}
	}
	if p.sockets() < sockets {
		return fmt.Errorf("the pinned program has room for %d sockets, not %d (see --endpoints)", p.sockets(), sockets)
	}
	return p.objs.Generation.Lookup(uint32(0), &p.generation)
}

// AttachSlot puts a program from [LoadPinned] at index in the tail-call array that
// is pinned at path, where the interface's own XDP program calls it. It never
// replaces another program: that is EBUSY. If it is there already, nothing changes.
func (p *Program) AttachSlot(path string, index uint32) error {
	return p.locked("attach XDP program", func() error {
		if p.folder == nil {
			return fmt.Errorf("a slot takes a program from LoadPinned: %w", unix.EINVAL)
		}
		slot := pin.Slot{Array: path, Index: index}
		if p.folder.Hooked() {
			return p.folder.Expect(slot)
		}
		return p.inSomeForm(func(prog *ebpf.Program) error { return p.folder.Occupy(slot, p.contents(prog)) }, otherForms...)
	})
}

func (p *Program) contents(prog *ebpf.Program) pin.Contents {
	return pin.Contents{Version: layoutVersion, Program: prog, Maps: p.objs.all()}
}

// clear empties the maps that an owner fills. The kernel takes out closed sockets.
func (p *Program) clear() error {
	o := &p.objs
	return errors.Join(
		empty(o.Rules), empty(o.Peers), p.emptyCache(), // first, since no source is refused after the next line
		empty(o.Sources), empty(o.Locals), empty(o.GroupSources), p.dropFlows(),
	)
}

func (p *Program) dropFlows() error {
	var id uint32
	if err := p.objs.Flows.Lookup(uint32(0), &id); errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil // deleting would wait for the kernel all the same
	}
	return remove(p.objs.Flows, uint32(0))
}

func empty(m *ebpf.Map) error {
	// Each next key is read before the deletion, or the search would start over.
	key, err := m.NextKeyBytes(nil)
	for key != nil && err == nil {
		var next []byte
		if next, err = m.NextKeyBytes(key); err == nil {
			err = m.Delete(key)
		}
		key = next
	}
	return err
}
