//go:build linux

package ruleset

import (
	"errors"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

var errMalformed = errors.New("the kernel's listing is malformed")

type tableKey struct {
	family uint8
	name   string
}

// Parse takes messages in Read's order, and keeps parts of them.
func Parse(messages []Message) (*Ruleset, error) {
	r, tables := new(Ruleset), map[tableKey]*table{}
	for _, m := range messages {
		if len(m.Body) < nl.SizeofNfgenmsg {
			return nil, errMalformed
		}
		a := attributes(m.Body[nl.SizeofNfgenmsg:])
		key := tableKey{m.Body[0], a.text(unix.NFTA_TABLE_NAME)} // every kind names its table first
		if m.Kind == unix.NFT_MSG_NEWTABLE {
			tables[key] = newTable(key, a)
		}
		if t := tables[key]; t == nil || !a.whole() || !r.add(t, m.Kind, a) {
			return nil, errMalformed
		}
	}
	for _, t := range tables {
		for _, s := range t.sets {
			s.index()
		}
	}
	r.sort()
	return r, nil
}

func newTable(key tableKey, a attributes) *table {
	flags := a.number(unix.NFTA_TABLE_FLAGS)
	return &table{
		family: key.family, name: key.name,
		dormant: flags&unix.NFT_TABLE_F_DORMANT != 0, owned: flags&(tableOwned|tablePersists) == tableOwned,
		chains: map[string]*chain{}, sets: map[string]*set{},
	}
}

// add reports whether the message made sense.
func (r *Ruleset) add(t *table, kind uint8, a attributes) bool {
	switch kind {
	case unix.NFT_MSG_NEWCHAIN:
		r.addChain(t, a)
	case unix.NFT_MSG_NEWSET:
		t.sets[a.text(unix.NFTA_SET_NAME)] = newSet(a)
	case unix.NFT_MSG_NEWRULE:
		return r.addRule(t, a)
	case unix.NFT_MSG_NEWSETELEM:
		s := t.sets[a.text(unix.NFTA_SET_ELEM_LIST_SET)]
		return s != nil && s.add(t, a.get(unix.NFTA_SET_ELEM_LIST_ELEMENTS))
	}
	return true
}

var (
	inetHooks = map[uint32]hook{
		inetIngress: ingress, unix.NF_INET_PRE_ROUTING: prerouting, unix.NF_INET_LOCAL_IN: input,
		unix.NF_INET_LOCAL_OUT: output, unix.NF_INET_POST_ROUTING: postrouting,
	}
	// ARP is the kernel's on either path, and the rings never run on a bridge or its ports.
	hooksOfFamily = map[uint8]map[uint32]hook{
		unix.NFPROTO_INET: inetHooks, unix.NFPROTO_IPV4: inetHooks, unix.NFPROTO_IPV6: inetHooks,
		unix.NFPROTO_NETDEV: {unix.NF_NETDEV_INGRESS: ingress, netdevEgress: egress},
	}
)

func (r *Ruleset) addChain(t *table, a attributes) {
	c := &chain{table: t, name: a.text(unix.NFTA_CHAIN_NAME)}
	t.chains[c.name] = c
	place := a.get(unix.NFTA_CHAIN_HOOK)
	h, met := hooksOfFamily[t.family][place.number(unix.NFTA_HOOK_HOOKNUM)]
	if place == nil || !met || t.dormant {
		return
	}
	c.priority = int32(place.number(unix.NFTA_HOOK_PRIORITY))
	c.nat = a.text(unix.NFTA_CHAIN_TYPE) == "nat"
	c.drops = a.number(unix.NFTA_CHAIN_POLICY) == drop
	if place.has(unix.NFTA_HOOK_DEV) {
		c.devices = append(c.devices, place.text(unix.NFTA_HOOK_DEV))
	}
	for kind, value := range place.get(hookDevices).all() {
		name := unix.ByteSliceToString(value)
		if kind == devicePrefix {
			name += "*"
		}
		c.devices = append(c.devices, name)
	}
	r.nat = r.nat || c.nat
	r.hooked[h] = append(r.hooked[h], c)
}

func (r *Ruleset) addRule(t *table, a attributes) bool {
	c, list := t.chains[a.text(unix.NFTA_RULE_CHAIN)], a.get(unix.NFTA_RULE_EXPRESSIONS)
	if c == nil || !list.whole() {
		return false
	}
	added := rule{handle: a.long(unix.NFTA_RULE_HANDLE)}
	for _, e := range list.all() {
		name, data := e.text(unix.NFTA_EXPR_NAME), e.get(unix.NFTA_EXPR_DATA)
		if mayTrack(name, data) {
			r.tracks4 = r.tracks4 || t.sees(false)
			r.tracks6 = r.tracks6 || t.sees(true)
			if r.onEntries == "" && isOnEntries(name, data) {
				r.onEntries = added.in(c)
			}
		}
		r.asksRoutes = r.asksRoutes || name == "fib" && data.number(unix.NFTA_FIB_RESULT) == unix.NFT_FIB_RESULT_OIF
		if name != "counter" { // an anonymous one, which iptables gives every rule
			added.steps = append(added.steps, compile(t, name, data))
		}
	}
	c.rules = append(c.rules, added)
	return true
}

// stateless has the expressions, matches and targets that never turn conntrack on.
var stateless = setOf(`bitwise byteorder cmp counter dup dynset exthdr fib fwd hash immediate last limit log lookup meta
	notrack numgen osf payload queue quota range reject rt socket tproxy xfrm
	addrtype bpf cgroup comment devgroup dscp ecn frag hashlimit hl icmp icmp6 iprange length mac mark multiport owner
	physdev pkttype policy recent set statistic string tcp tcpmss time tos ttl u32 udp
	CHECKSUM CLASSIFY DSCP HL LOG MARK NFLOG NFQUEUE NOTRACK REJECT SET TCPMSS TOS TRACE TTL`)

func mayTrack(name string, a attributes) bool {
	const counter, quota, limit = 1, 2, 4
	switch name {
	case "match", "target":
		return !stateless[a.text(unix.NFTA_MATCH_NAME)] && !isNotrack(a)
	case "objref":
		kind := a.number(unix.NFTA_OBJREF_IMM_TYPE)
		return kind != counter && kind != quota && kind != limit
	}
	return !stateless[name]
}
