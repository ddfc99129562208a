package bpf

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
)

// ErrNotAttached means that an interface has no XDP program, or another one.
var ErrNotAttached = errors.New("no xdpfab program is attached")

// Status is a snapshot of an attached program.
type Status struct {
	ID         uint32         // the kernel's program ID; counters restart when it changes
	Rules      []Rule         // ordered by Base, Local and VLAN
	Redirected map[int]uint64 // frames by Base, since it last had no rule
	Passed     uint64         // as [Program.Passed] counts them
}

// Inspect reads the program that any process has attached to an interface of
// the calling thread's network namespace, or has put into a tail-call array of the
// program there. It needs CAP_SYS_ADMIN.
func Inspect(ifindex int) (Status, error) {
	l, err := netlink.LinkByIndex(ifindex)
	if err != nil {
		return Status{}, fmt.Errorf("find interface %d: %w", ifindex, err)
	}
	xdp := l.Attrs().Xdp
	if xdp == nil || xdp.ProgId == 0 {
		return Status{}, ErrNotAttached
	}
	s, err := inspect(xdp.ProgId, true)
	if errors.Is(err, os.ErrNotExist) { // unloaded meanwhile
		return Status{}, ErrNotAttached
	}
	return s, err
}

// inspect reads the program with that ID, or one of ours in its tail-call arrays.
func inspect(id uint32, isRoot bool) (Status, error) {
	prog, err := ebpf.NewProgramFromID(ebpf.ProgramID(id))
	if err != nil {
		return Status{}, err
	}
	defer prog.Close()
	info, err := prog.Info()
	if err != nil {
		return Status{}, err
	}
	ours := info.Name == steerProgXdpfab
	if !ours && !isRoot {
		return Status{}, ErrNotAttached
	}
	maps := map[string]*ebpf.Map{}
	ids, _ := info.MapIDs()
	for _, id := range ids {
		m, err := ebpf.NewMapFromID(id)
		if err != nil {
			return Status{}, err
		}
		defer m.Close()
		if m.Type() == ebpf.ProgramArray {
			if s, err := inspectSlots(m); !errors.Is(err, ErrNotAttached) {
				return s, err
			}
		}
		info, err := m.Info()
		if err != nil {
			return Status{}, err
		}
		maps[info.Name] = m
	}
	if !ours {
		return Status{}, ErrNotAttached
	}
	return readStatus(id, maps)
}

func inspectSlots(array *ebpf.Map) (Status, error) {
	var index, id uint32
	for it := array.Iterate(); it.Next(&index, &id); {
		if s, err := inspect(id, false); !errors.Is(err, ErrNotAttached) {
			return s, err
		}
	}
	return Status{}, ErrNotAttached
}

func readStatus(id uint32, maps map[string]*ebpf.Map) (_ Status, err error) {
	rules, peers := maps[steerMapRules], maps[steerMapPeers]
	counters := maps[steerMapCounters]
	if rules == nil || peers == nil || counters == nil {
		return Status{}, ErrNotAttached
	}
	s := Status{ID: id, Redirected: map[int]uint64{}}
	if s.Rules, err = readRules(rules, peers); err != nil {
		return Status{}, err
	}
	for _, r := range s.Rules {
		if s.Redirected[r.Base], err = readCounter(counters, 1+r.Base); err != nil {
			return Status{}, err
		}
	}
	s.Passed, err = readCounter(counters, 0)
	return s, err
}

func readRules(byLocal, byPeer *ebpf.Map) ([]Rule, error) {
	var (
		rules []Rule
		key   steerRuleKey
		flow  steerFlowKey
		v     steerRule
	)
	it := byLocal.Iterate()
	for it.Next(&key, &v) {
		if v.Flags&flagVacant == 0 {
			rules = append(rules, decodeRule(key, v))
		}
	}
	if it.Err() == nil {
		for it = byPeer.Iterate(); it.Next(&flow, &v); {
			rules = append(rules, decodeRule(flow.To, v))
		}
	}
	slices.SortFunc(rules, func(a, b Rule) int {
		return cmp.Or(cmp.Compare(a.Base, b.Base), a.Local.Compare(b.Local), cmp.Compare(a.VLAN, b.VLAN), a.Peer.Compare(b.Peer))
	})
	// A VLAN rule can have two entries, and a changing map can repeat keys.
	return slices.Compact(rules), it.Err()
}

func decodeRule(k steerRuleKey, v steerRule) Rule {
	addr := func(field [16]byte) netip.Addr {
		if k.Ipv6 != 0 {
			return netip.AddrFrom16(field)
		}
		return netip.AddrFrom4([4]byte(field[:]))
	}
	r := Rule{
		Local: netip.AddrPortFrom(addr(k.Addr), k.Port), MAC: v.Mac, VLAN: v.Vlan,
		Base: int(v.Base), Queues: int(v.Queues), MaxFrame: int(v.MaxFrame),
		Gated: v.Flags&flagGated != 0, Stamp: v.Flags&flagStamp != 0, Sources: v.Flags&flagSources != 0, Shared: v.Flags&flagShared != 0,
		Roaming: v.Flags&flagRoaming != 0,
	}
	if v.Flags&flagConnected != 0 {
		r.Peer = netip.AddrPortFrom(addr(v.Peer), v.PeerPort)
	}
	return r
}

func readCounter(m *ebpf.Map, index int) (total uint64, err error) {
	var perCPU []uint64
	err = m.Lookup(uint32(index), &perCPU)
	for _, n := range perCPU {
		total += n
	}
	return total, err
}
