//go:build linux

// Package ruleset proves that nftables accepts every datagram of a UDP flow unchanged.
//
// Read fetches the kernel's messages, Parse makes a Ruleset of them, and Walk follows a
// Flow through it with three values: a test matches, does not, or cannot be told from
// the flow. Whatever the package does not know ends the proof, so its ignorance costs
// speed and never safety. Parse and Walk are pure.
package ruleset

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Ruleset is the chains that a host's own datagrams can meet. It is immutable.
type Ruleset struct {
	hooked           [hooks][]*chain // each in the order of priority
	tracks4, tracks6 bool            // a rule may have turned conntrack on
	nat              bool
	asksRoutes       bool
	// onEntries names a rule that reads what datagrams do to their conntrack entry, or
	// that gives one a timeout of its own. It is "" if there is none.
	onEntries string
}

// hook is a place on a datagram's way.
type hook uint8

const (
	ingress hook = iota
	prerouting
	input
	output
	postrouting
	egress
	hooks
)

type table struct {
	family  uint8
	name    string
	dormant bool
	owned   bool // it ends with a process, and nothing announces that
	chains  map[string]*chain
	sets    map[string]*set
}

var familyNames = map[uint8]string{
	unix.NFPROTO_INET: "inet", unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6", unix.NFPROTO_NETDEV: "netdev",
}

func (t *table) sees(ipv6 bool) bool {
	return t.family != unix.NFPROTO_IPV4 && ipv6 || t.family != unix.NFPROTO_IPV6 && !ipv6
}

type chain struct {
	table *table
	name  string
	rules []rule

	// The rest is a base chain's.
	priority int32
	nat      bool
	drops    bool     // by its policy
	devices  []string // at ingress and egress; one that ends in * is a prefix
}

func (c *chain) String() string {
	return fmt.Sprintf("chain %s of table %s %s", c.name, familyNames[c.table.family], c.table.name)
}

func (c *chain) isOn(device string) bool {
	return slices.ContainsFunc(c.devices, func(name string) bool {
		prefix, wild := strings.CutSuffix(name, "*")
		return name == device || wild && strings.HasPrefix(device, prefix)
	})
}

type rule struct {
	handle uint64
	steps  []step
}

func (r *rule) in(c *chain) string { return fmt.Sprintf("the rule with handle %d in %v", r.handle, c) }

// Empty reports that no datagram of the host's meets a chain, nor conntrack.
func (r *Ruleset) Empty() bool {
	return !r.tracks4 && !r.tracks6 && !slices.ContainsFunc(r.hooked[:], func(list []*chain) bool { return len(list) > 0 })
}

// Tracks reports whether a rule may have turned conntrack on.
func (r *Ruleset) Tracks() bool { return r.tracks4 || r.tracks6 }

// NAT reports whether there is a chain of that type.
func (r *Ruleset) NAT() bool { return r.nat }

// AsksRoutes reports whether Flow.RoutedBack and Flow.Routes can matter.
func (r *Ruleset) AsksRoutes() bool { return r.asksRoutes }

func (r *Ruleset) sort() {
	for _, list := range r.hooked {
		slices.SortStableFunc(list, func(a, b *chain) int { return cmp.Compare(a.priority, b.priority) })
	}
}
