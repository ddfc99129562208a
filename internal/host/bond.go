package host

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// BondMode is a bond's mode, by the kernel's number.
type BondMode uint8

// The modes whose choice of a member can be known.
const (
	ActiveBackup BondMode = 1
	LACP         BondMode = 4
)

func (m BondMode) String() string {
	return nameOf(uint8(m), "balance-rr", "active-backup", "balance-xor", "broadcast", "802.3ad", "balance-tlb", "balance-alb")
}

// HashPolicy is a bond's xmit_hash_policy, by the kernel's number.
type HashPolicy uint8

// The policies that go by a frame's outer headers alone.
const (
	Layer2        HashPolicy = 0
	Layer34       HashPolicy = 1
	Layer23       HashPolicy = 2
	VLANSourceMAC HashPolicy = 5
)

func (p HashPolicy) String() string {
	return nameOf(uint8(p), "layer2", "layer3+4", "layer2+3", "encap2+3", "encap3+4", "vlan+srcmac")
}

// Known reports whether the headers tell the member. The others look into tunnels, or
// take a random number that the socket keeps to itself.
func (p HashPolicy) Known() bool {
	return p == Layer2 || p == Layer34 || p == Layer23 || p == VLANSourceMAC
}

func nameOf(n uint8, names ...string) string {
	if int(n) < len(names) {
		return names[n]
	}
	return strconv.Itoa(int(n))
}

// Bond is the settings of an interface of the Kind "bond".
type Bond struct {
	Mode   BondMode
	Policy HashPolicy
}

// Membership is what a bond makes of one of its members. The kernel announces each change
// of it, under LACP up to 100 ms late. A member's carrier is announced at once.
type Membership struct {
	Active     bool   // the bond takes what it receives
	Healthy    bool   // the bond's monitor finds its link up
	Aggregator uint16 // under LACP, else 0
}

func parseBond(data []byte) Bond {
	return Bond{BondMode(firstByte(data, unix.IFLA_BOND_MODE)), HashPolicy(firstByte(data, unix.IFLA_BOND_XMIT_HASH_POLICY))}
}

func parseMembership(data []byte) Membership {
	const stateActive, linkUp = 0, 0
	m := Membership{
		Active:  firstByte(data, unix.IFLA_BOND_SLAVE_STATE) == stateActive,
		Healthy: firstByte(data, unix.IFLA_BOND_SLAVE_MII_STATUS) == linkUp,
	}
	if id := attribute(data, unix.IFLA_BOND_SLAVE_AD_AGGREGATOR_ID); len(id) == 2 {
		m.Aggregator = native.Uint16(id)
	}
	return m
}

// firstByte returns 255, which stands for nothing, if the attribute is missing.
func firstByte(attrs []byte, kind uint16) uint8 {
	if b := attribute(attrs, kind); len(b) > 0 {
		return b[0]
	}
	return 255
}

// BondOf returns the bond that link is, or is an 802.1Q VLAN on, or else nil.
func (h *Host) BondOf(link *Link) *Link {
	if link.VLAN != 0 {
		link = h.cachedLink(link.Parent)
	}
	if link == nil || link.Kind != "bond" {
		return nil
	}
	return link
}

// Members returns those of a bond, by index.
func (h *Host) Members(bond *Link) (members []*Link) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, l := range h.links.byIndex {
		if l.Master == bond.Index {
			h.links.used[l.Index] = true
			members = append(members, l)
		}
	}
	slices.SortFunc(members, func(a, b *Link) int { return a.Index - b.Index })
	return members
}

// Senders returns the members among which a bond's hash chooses, in the bond's order.
// It returns none while that cannot be told, as amid a failover.
func (h *Host) Senders(bond *Link) []*Link {
	list := senders(bond.Bond, h.Members(bond))
	if len(list) < 2 {
		return list
	}
	// The order is that of their joining, which netlink does not tell. This file takes no lock.
	var status []byte
	_ = h.Do(func() (err error) { // without it the order is unknown
		status, err = os.ReadFile("/proc/thread-self/net/bonding/" + bond.Name)
		return err
	})
	return inOrderOf(string(status), list)
}

// senders follows the kernel's bond_update_slave_arr. Under active-backup the kernel
// keeps to a member that has lost its carrier, until the monitor has noticed.
func senders(bond Bond, members []*Link) (list []*Link) {
	for _, m := range members {
		if m.Member.Active && m.Member.Healthy && (m.Carrier || bond.Mode == ActiveBackup) {
			list = append(list, m)
		}
	}
	apart := func(m *Link) bool { return m.Member.Aggregator != list[0].Member.Aggregator }
	switch {
	case bond.Mode == ActiveBackup && len(list) == 1:
		return list
	case bond.Mode == LACP && !slices.ContainsFunc(list, apart) && bond.Policy.Known():
		return list
	}
	return nil
}

// inOrderOf sorts members as a file of /proc/net/bonding does. It returns nil if one is missing.
func inOrderOf(status string, members []*Link) (sorted []*Link) {
	for line := range strings.Lines(status) {
		at := slices.IndexFunc(members, func(m *Link) bool { return line == "Slave Interface: "+m.Name+"\n" })
		if at >= 0 {
			sorted = append(sorted, members[at])
		}
	}
	if len(sorted) != len(members) {
		return nil
	}
	return sorted
}
