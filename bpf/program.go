// Package bpf loads and attaches the XDP program that steers UDP datagrams to
// AF_XDP sockets. It needs Linux 6.1, CAP_BPF and CAP_NET_ADMIN.
//
// The program redirects what a [Rule] asks for, and leaves to the kernel every
// other frame, and those with IP options, extension headers, fragments, a bad
// IPv4 header checksum, a bad IP length, an IPv6 UDP checksum of zero, or a
// source that [Program.SetSources] refuses. The receiver verifies the UDP
// length and checksum.
package bpf

//go:generate sh -c "go tool bpf2go -cc clang-14 -strip llvm-strip-14 -target bpfel,bpfeb steer steer.c -- -Wall -Werror -I/usr/include/$(clang-14 -print-multiarch)"

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// Program is the steering program of one interface, with its maps. It is safe
// for concurrent use.
type Program struct {
	mu       sync.Mutex
	objs     steerObjects
	link     link.Link
	closed   bool
	rules    map[netip.AddrPort]map[uint16]binding // by local address, then VLAN
	users    map[int]int                           // how many rules have each Base
	passing  map[int]bool                          // the bases whose rules look for PassOne's mark
	epochs   map[int]uint64                        // what the kernel's map holds, by base
	admitted map[int]bool                          // the bases that have admissions in their epoch
	groups   map[steerRuleKey]map[netip.Addr]bool  // what the kernel's map of group sources holds
	locals   map[uint16]map[netip.Addr]bool        // what the kernel's map holds, by VLAN

	// A large set of sources takes long to write, so it has a lock of its own. closed
	// is written under both, this one first.
	sourcesMu sync.Mutex
	sources   map[uint16]map[netip.Prefix]bool // what the kernel's map holds, by VLAN

	// Making the table of flows takes long too. This lock comes before the others.
	flowsMu sync.Mutex
	flows   *ebpf.Map // nil until the first admission
}

// Load loads a program with room for that many sockets, and no rules.
func Load(sockets int) (*Program, error) {
	if sockets < 1 || sockets > 1<<24 {
		return nil, fmt.Errorf("load XDP program for %d sockets: %w", sockets, unix.EINVAL)
	}
	if err := spareDescriptors(); err != nil {
		return nil, fmt.Errorf("load XDP program: %w", err)
	}
	spec, err := sizedSpec(uint32(sockets))
	if err != nil {
		return nil, err
	}
	p := &Program{
		rules:    map[netip.AddrPort]map[uint16]binding{},
		passing:  map[int]bool{},
		epochs:   map[int]uint64{},
		admitted: map[int]bool{},
		groups:   map[steerRuleKey]map[netip.Addr]bool{},
		users:    map[int]int{},
		locals:   map[uint16]map[netip.Addr]bool{},
		sources:  map[uint16]map[netip.Prefix]bool{},
	}
	if err := spec.LoadAndAssign(&p.objs, nil); err != nil {
		if errors.Is(err, unix.EPERM) {
			err = unix.EPERM // the loader's text blames RLIMIT_MEMLOCK, which BPF does not count against
		}
		return nil, fmt.Errorf("load XDP program: %w", err)
	}
	return p, nil
}

// spareDescriptors checks that there are enough for loading. The loader takes a
// lack of them for a kernel that lacks a feature, and remembers that.
func spareDescriptors() error {
	for range 16 {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
	}
	return nil
}

func sizedSpec(sockets uint32) (*ebpf.CollectionSpec, error) {
	spec, err := loadSteer()
	if err != nil {
		return nil, err
	}
	spec.Maps[steerMapSockets].MaxEntries = sockets
	spec.Maps[steerMapEpochs].MaxEntries = sockets
	spec.Maps[steerMapPassOne].MaxEntries = sockets
	spec.Maps[steerMapCounters].MaxEntries = 1 + sockets
	spec.Maps[steerMapSources].MaxEntries = sourceEntries
	spec.Maps[steerMapLocals].MaxEntries = maxLocals
	return spec, nil
}

// Attach attaches the program to an interface of the calling thread's network
// namespace, in the driver or in generic mode, until Close or the end of the
// process. It never replaces a program: that is EBUSY or EEXIST. After a
// failure it may be called again.
func (p *Program) Attach(ifindex int, generic bool) error {
	return p.locked("attach XDP program", func() (err error) {
		if p.link != nil {
			return unix.EALREADY
		}
		opts := link.XDPOptions{Program: p.objs.Xdpfab, Interface: ifindex, Flags: link.XDPDriverMode}
		if generic {
			opts.Flags = link.XDPGenericMode
		}
		p.link, err = link.AttachXDP(opts)
		if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL) {
			if l, retryErr := p.attachWithoutFrags(opts); retryErr == nil {
				p.link, err = l, nil
			}
		}
		return err
	})
}

// attachWithoutFrags serves drivers that refuse a multi-buffer program.
func (p *Program) attachWithoutFrags(opts link.XDPOptions) (link.Link, error) {
	spec, err := sizedSpec(p.objs.Sockets.MaxEntries())
	if err != nil {
		return nil, err
	}
	spec.Programs[steerProgXdpfab].Flags &^= unix.BPF_F_XDP_HAS_FRAGS
	var progs steerPrograms
	err = spec.LoadAndAssign(&progs, &ebpf.CollectionOptions{MapReplacements: map[string]*ebpf.Map{
		steerMapRules: p.objs.Rules, steerMapSources: p.objs.Sources, steerMapLocals: p.objs.Locals,
		steerMapSockets: p.objs.Sockets, steerMapCounters: p.objs.Counters, steerMapPeers: p.objs.Peers,
		steerMapGroupSources: p.objs.GroupSources, steerMapFlows: p.objs.Flows, steerMapEpochs: p.objs.Epochs, steerMapPassOne: p.objs.PassOne,
	}})
	if err != nil {
		return nil, err
	}
	defer progs.Close() // the link keeps its own reference
	opts.Program = progs.Xdpfab
	return link.AttachXDP(opts)
}

// Attached reports whether the program is on its interface. An operator can take
// it off, and so does the interface's deletion. It waits for the RTNL lock.
func (p *Program) Attached() (bool, error) {
	p.mu.Lock()
	l := p.link
	if p.mu.Unlock(); l == nil {
		return false, nil
	}
	info, err := l.Info()
	if err != nil {
		return false, fmt.Errorf("read the XDP program's link: %w", err)
	}
	return info.XDP().Ifindex != 0, nil
}

// Register puts the AF_XDP socket fd at index. The kernel drops, uncounted,
// what is steered to a socket that is bound to another queue. A new socket at a
// rule's Base is a new user, and ends that base's admissions.
func (p *Program) Register(index, fd int) error {
	return p.locked("register AF_XDP socket", func() error {
		if err := p.revoke(index); err != nil {
			return err
		}
		if err := p.objs.PassOne.Put(uint32(index), uint64(0)); err != nil {
			return err
		}
		if p.users[index] == 0 {
			delete(p.passing, index)
		}
		return p.objs.Sockets.Put(uint32(index), uint32(fd))
	})
}

// Unregister empties index, if closing its socket has not. The kernel then gets
// what is steered there.
func (p *Program) Unregister(index int) error {
	return p.locked("unregister AF_XDP socket", func() error {
		return remove(p.objs.Sockets, uint32(index))
	})
}

// Close detaches and unloads the program. Other methods then fail with
// [os.ErrClosed].
func (p *Program) Close() error {
	p.flowsMu.Lock()
	defer p.flowsMu.Unlock()
	p.sourcesMu.Lock()
	defer p.sourcesMu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil
	}
	p.closed = true
	var err error
	if p.link != nil {
		// Closing alone would leave it attached while a forked child that has
		// not yet called exec shares the descriptor.
		err = errors.Join(p.link.Detach(), p.link.Close())
		p.link = nil
	}
	return errors.Join(err, p.flows.Close(), p.objs.Close())
}

// locked runs fn on the open program, and names op in its error.
func (p *Program) locked(op string, fn func() error) error { return p.under(&p.mu, op, fn) }

func (p *Program) under(mu *sync.Mutex, op string, fn func() error) error {
	mu.Lock()
	defer mu.Unlock()
	err := os.ErrClosed
	if !p.closed {
		err = fn()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", op, err)
	}
	return nil
}

// remove deletes key, which need not exist.
func remove[K uint32 | steerRuleKey | steerSourceKey | steerFlowKey](m *ebpf.Map, key K) error {
	if err := m.Delete(&key); !errors.Is(err, ebpf.ErrKeyNotExist) {
		return err
	}
	return nil
}
