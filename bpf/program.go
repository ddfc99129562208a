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

	"github.com/xdpfab/xdpfab/internal/pin"
)

// Program is the steering program of one interface, with its maps. It is safe
// for concurrent use.
type Program struct {
	// slowMu is held for work that takes long, so that mu need not be: writing a set of
	// prefixes, and making the table of flows. It is taken before mu.
	slowMu          sync.Mutex
	sources, locals prefixSets

	mu         sync.Mutex   // guards the rest
	objs       steerObjects // without the program itself, if that was found pinned
	link       link.Link    // nil with a folder, which then holds the attachment
	folder     *pin.Folder
	generation uint64 // of the program's cache
	changes    int    // that are under way
	valves     []byte // that map, once it is mapped

	// These are written under both locks, so either is enough to read them.
	closed bool
	flows  *ebpf.Map // nil until the first admission

	// These mirror the kernel's maps.
	rules  map[netip.AddrPort]map[uint16]binding // by local address, then VLAN
	groups map[steerRuleKey]map[netip.Addr]bool  // the sources of each
	bases  map[int]*base

	hasLocals map[uint16]bool // the VLANs that SetLocals was called for
}

// base is what the rules with one Base have in common.
type base struct {
	rules    int
	epoch    uint64
	admitted bool // it has admissions of this epoch
}

func (p *Program) base(index int) *base {
	if p.bases[index] == nil {
		p.bases[index] = new(base)
	}
	return p.bases[index]
}

// Load loads a program with room for that many sockets, and no rules.
func Load(sockets int) (*Program, error) {
	p, err := newProgram(sockets)
	if err == nil {
		err = p.load(sockets)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

func newProgram(sockets int) (*Program, error) {
	if sockets < 1 || sockets > 1<<24 {
		return nil, fmt.Errorf("load XDP program for %d sockets: %w", sockets, unix.EINVAL)
	}
	if err := spareDescriptors(); err != nil {
		return nil, fmt.Errorf("load XDP program: %w", err)
	}
	return &Program{
		rules:     map[netip.AddrPort]map[uint16]binding{},
		locals:    prefixSets{},
		hasLocals: map[uint16]bool{},
		groups:    map[steerRuleKey]map[netip.Addr]bool{},
		bases:     map[int]*base{},
		sources:   prefixSets{},
	}, nil
}

func (p *Program) load(sockets int) error {
	spec, err := sizedSpec(uint32(sockets))
	if err != nil {
		return err
	}
	if err := spec.LoadAndAssign(&p.objs, nil); err != nil {
		if errors.Is(err, unix.EPERM) {
			err = unix.EPERM // the loader's text blames RLIMIT_MEMLOCK, which BPF does not count against
		}
		return fmt.Errorf("load XDP program: %w", err)
	}
	return nil
}

// byName returns where m keeps each map.
func (m *steerMaps) byName() map[string]**ebpf.Map {
	return map[string]**ebpf.Map{
		steerMapRules: &m.Rules, steerMapPeers: &m.Peers, steerMapLocals: &m.Locals, steerMapSources: &m.Sources,
		steerMapGroupSources: &m.GroupSources, steerMapFlows: &m.Flows, steerMapEpochs: &m.Epochs, steerMapValves: &m.Valves,
		steerMapSockets: &m.Sockets, steerMapCounters: &m.Counters, steerMapCache: &m.Cache, steerMapGeneration: &m.Generation,
		steerMapRuns: &m.Runs, steerMapTrails: &m.Trails,
	}
}

func (m *steerMaps) all() map[string]*ebpf.Map {
	all := map[string]*ebpf.Map{}
	for name, field := range m.byName() {
		all[name] = *field
	}
	return all
}

// loadDescriptors covers the maps, the program, and the loader's short-lived ones.
const loadDescriptors = 25

// spareDescriptors returns EMFILE if loading would run out of descriptors.
//
// cilium/ebpf 0.22 must not be the one to find that out, as it keeps the outcome of its
// first probes for the rest of the process. If its search for a BPF token fails, every
// later load does. If another probe fails, objects get no names, which Inspect needs.
func spareDescriptors() error {
	for range loadDescriptors {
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
	spec.Maps[steerMapValves].MaxEntries = sockets
	spec.Maps[steerMapCounters].MaxEntries = 1 + sockets
	spec.Maps[steerMapSources].MaxEntries = sourceEntries
	spec.Maps[steerMapLocals].MaxEntries = maxLocals
	return spec, nil
}

// Close detaches and unloads the program. A pinned one stays, without rules. Other
// methods then fail with [os.ErrClosed].
func (p *Program) Close() error {
	p.slowMu.Lock()
	defer p.slowMu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil
	}
	p.closed = true
	err := detach(p.link)
	p.link = nil
	if p.folder != nil {
		err = errors.Join(p.clear(), p.folder.Close())
	}
	return errors.Join(err, p.unmapValves(), p.flows.Close(), p.objs.Close())
}

// locked runs fn under mu, for a change of what the program may have cached.
func (p *Program) locked(op string, fn func() error) error {
	return p.under(&p.mu, op, func() error { return errors.Join(p.noteChanges(1), fn(), p.noteChanges(-1)) })
}

// changeSlowly is change for an fn that takes long, and so runs under slowMu.
func (p *Program) changeSlowly(op string, fn func() error) error {
	note := func(more int) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.noteChanges(more)
	}
	return p.under(&p.slowMu, op, func() error { return errors.Join(note(1), fn(), note(-1)) })
}

// noteChanges counts those that are under way. Like emptyCache it needs mu.
func (p *Program) noteChanges(more int) error {
	p.changes += more
	return p.emptyCache()
}

// emptyCache starts a generation, which is odd during a change.
func (p *Program) emptyCache() error {
	p.generation = (p.generation | 1) + 1
	if p.changes > 0 {
		p.generation++
	}
	return p.objs.Generation.Put(uint32(0), p.generation)
}

// under runs fn on the open program with one of its locks, and names op in the error.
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
func remove[K uint32 | steerRuleKey | steerPrefixKey | steerFlowKey](m *ebpf.Map, key K) error {
	if err := m.Delete(&key); !errors.Is(err, ebpf.ErrKeyNotExist) {
		return err
	}
	return nil
}
