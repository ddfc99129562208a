package bpf

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// Attach attaches the program to an interface of the calling thread's network
// namespace, in the driver or in generic mode, until Close or the end of the
// process. A program from [LoadPinned] stays beyond both. Attach never replaces a
// program: that is EBUSY or EEXIST. After a failure it may be called again.
func (p *Program) Attach(ifindex int, generic bool) error {
	return p.locked("attach XDP program", func() error {
		if p.link != nil || p.folder != nil && p.folder.Hooked() {
			return unix.EALREADY
		}
		opts := link.XDPOptions{Interface: ifindex, Flags: link.XDPDriverMode}
		if generic {
			opts.Flags = link.XDPGenericMode
		}
		return p.inSomeForm(func(prog *ebpf.Program) (err error) {
			opts.Program = prog
			if p.folder != nil {
				return p.folder.Attach(opts, p.contents(prog))
			}
			p.link, err = link.AttachXDP(opts)
			return err
		}, withoutFrags)
	})
}

// Detach takes an unpinned program off its interface, and keeps its maps for another
// Attach. It waits for the RTNL lock.
func (p *Program) Detach() error {
	p.mu.Lock()
	l := p.link
	p.link = nil
	p.mu.Unlock()
	return detach(l)
}

// detach takes nil too.
func detach(l link.Link) error {
	if l == nil {
		return nil
	}
	// Closing alone would leave it attached while a forked child that has not yet
	// called exec shares the descriptor.
	return errors.Join(l.Detach(), l.Close())
}

// Passed counts the frames that the program has left to the kernel, but not those that
// only found a valve closed.
func (p *Program) Passed() (n uint64, err error) {
	err = p.under(&p.mu, "read the XDP program's counter", func() (err error) {
		n, err = readCounter(p.objs.Counters, 0)
		return err
	})
	return n, err
}

// Attached reports whether the program is on its interface. An operator can take
// it off, and so does the interface's deletion. It waits for the RTNL lock.
func (p *Program) Attached() (bool, error) {
	p.mu.Lock()
	l, closed := p.link, p.closed
	p.mu.Unlock()
	switch {
	case p.folder != nil && !closed:
		return p.folder.Attached()
	case l == nil:
		return false, nil
	}
	info, err := l.Info()
	if err != nil {
		return false, fmt.Errorf("read the XDP program's link: %w", err)
	}
	return info.XDP().Ifindex != 0, nil
}

// A form is a way to load the program, other than as it is declared.
type form struct {
	flags      uint32
	attachType ebpf.AttachType
}

var (
	// Some drivers refuse a multi-buffer program.
	withoutFrags = form{0, ebpf.AttachXDP}
	// A tail call needs both fields to equal the caller's, and a link's update the type.
	otherForms = []form{withoutFrags, {0, ebpf.AttachNone}, {unix.BPF_F_XDP_HAS_FRAGS, ebpf.AttachNone}}
)

// inSomeForm calls use with the program and, if the kernel finds that unfit, with
// each other form on the same maps. If none will do, it returns the first error.
func (p *Program) inSomeForm(use func(*ebpf.Program) error, others ...form) error {
	err := use(p.objs.Xdpfab)
	if !errors.Is(err, unix.EOPNOTSUPP) && !errors.Is(err, unix.EINVAL) {
		return err
	}
	for _, f := range others {
		if p.useForm(f, use) == nil {
			return nil
		}
	}
	return err
}

func (p *Program) useForm(f form, use func(*ebpf.Program) error) error {
	spec, err := sizedSpec(p.objs.Sockets.MaxEntries())
	if err != nil {
		return err
	}
	prog := spec.Programs[steerProgXdpfab]
	prog.Flags, prog.AttachType = f.flags, f.attachType
	var progs steerPrograms
	if err := spec.LoadAndAssign(&progs, &ebpf.CollectionOptions{MapReplacements: p.objs.all()}); err != nil {
		return err
	}
	defer progs.Close() // a link or an array keeps its own reference
	return use(progs.Xdpfab)
}
