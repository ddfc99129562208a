//go:build linux

package ruleset

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// iptables-nft keeps some matches and targets as the structs of linux/netfilter/xt_*.h.

type extension struct {
	name     string
	revision uint32
}

// matches has the size of each struct, and its test.
var matches = map[extension]struct {
	size int
	test func(r *run, info []byte) truth
}{
	{"comment", 0}:   {0, func(*run, []byte) truth { return yes }},
	{"rt", 0}:        {0, func(*run, []byte) truth { return no }},
	{"udp", 0}:       {9, matchUDP},
	{"multiport", 1}: {48, matchPorts},
	{"mark", 1}:      {9, matchMark},
	{"addrtype", 1}:  {8, matchAddressType},
	{"conntrack", 2}: {152, matchConntrack},
	{"conntrack", 3}: {152, matchConntrack},
}

// effectlessMatches only look at the datagram.
var effectlessMatches = setOf("cgroup devgroup dscp ecn frag hl iprange length mac owner physdev pkttype policy string time tos ttl u32")

func xtMatch(_ *table, a attributes) step {
	name, info := a.text(unix.NFTA_MATCH_NAME), a.get(unix.NFTA_MATCH_INFO)
	if effectlessMatches[name] {
		return func(r *run) { r.require(maybe) }
	}
	m, known := matches[extension{name, a.number(unix.NFTA_MATCH_REV)}]
	if !known || len(info) < m.size {
		return nil
	}
	return func(r *run) { r.require(m.test(r, info)) }
}

// isNotrack takes a target.
func isNotrack(a attributes) bool {
	const ctNotrack = 1
	name, info := a.text(unix.NFTA_TARGET_NAME), a.get(unix.NFTA_TARGET_INFO)
	return name == "NOTRACK" || name == "CT" && len(info) >= 2 && native.Uint16(info)&ctNotrack != 0
}

func xtTarget(_ *table, a attributes) step {
	name, info := a.text(unix.NFTA_TARGET_NAME), a.get(unix.NFTA_TARGET_INFO)
	switch {
	case isNotrack(a):
		return notrack
	case name == "MARK" && a.number(unix.NFTA_TARGET_REV) == 2 && len(info) >= 8:
		return func(r *run) { r.setMark(r.mark.masked(^native.Uint32(info[4:]), native.Uint32(info))) }
	}
	return nil
}

const sourcePort, destinationPort = 0, 2

// portWithin takes its bounds in the host's byte order.
func (r *run) portWithin(port int, first, last []byte) truth {
	var bounds [4]byte
	binary.BigEndian.PutUint16(bounds[:], native.Uint16(first))
	binary.BigEndian.PutUint16(bounds[2:], native.Uint16(last))
	t := r.headers.bits().slice(r.headers.udp+port, 2).within(bounds[:2], bounds[2:])
	r.vague = r.vague || t == maybe
	return t
}

func matchUDP(r *run, info []byte) truth {
	inverted := info[8]
	return min(
		r.portWithin(sourcePort, info, info[2:]).invertedIf(inverted&1 != 0),
		r.portWithin(destinationPort, info[4:], info[6:]).invertedIf(inverted&2 != 0))
}

func matchPorts(r *run, info []byte) (t truth) {
	const onlySource, onlyDestination, most = 0, 1, 15
	which, count := info[0], min(int(info[1]), most)
	ports, opensRange := info[2:], info[2+2*most:]
	for i := 0; i < count; i++ {
		first := ports[2*i:]
		if opensRange[i] != 0 {
			i++
		}
		if which != onlyDestination {
			t = max(t, r.portWithin(sourcePort, first, ports[2*i:]))
		}
		if which != onlySource {
			t = max(t, r.portWithin(destinationPort, first, ports[2*i:]))
		}
	}
	return t.invertedIf(opensRange[most] != 0)
}

func matchMark(r *run, info []byte) truth {
	return r.mark.masked(native.Uint32(info[4:]), 0).equals(native.Uint32(info)).invertedIf(info[8] != 0)
}

func matchAddressType(r *run, info []byte) truth {
	const local, multicast, inversions = 1 << unix.RTN_LOCAL, 1 << unix.RTN_MULTICAST, 3
	flags, t := native.Uint32(info[4:]), yes
	for i, destination := range []bool{false, true} {
		switch types := native.Uint16(info[2*i:]); {
		case types == 0:
		case flags&^inversions != 0, !r.isOwn(destination):
			t = min(t, maybe)
		case !r.flow.ipv6() || types == local || types == multicast:
			t = min(t, truthOf(types&local != 0).invertedIf(flags&(1<<i) != 0))
		default: // IPv6's types overlap
			t = min(t, maybe)
		}
	}
	return t
}

func matchConntrack(r *run, info []byte) truth {
	const byState, stateAlias, untracked = 1, 1 << 13, 1 << 8
	flags, inverted := native.Uint16(info[146:]), native.Uint16(info[148:])
	state, t := uint16(r.state), yes
	if r.state == stateUntracked {
		state = untracked
	}
	if state == 0 {
		return maybe
	}
	if flags&byState != 0 {
		t = truthOf(native.Uint16(info[150:])&state != 0).invertedIf(inverted&byState != 0)
	}
	if flags&^(byState|stateAlias) != 0 {
		t = min(t, maybe)
	}
	return t
}
