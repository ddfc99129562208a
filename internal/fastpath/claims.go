package fastpath

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"

	"github.com/xdpfab/xdpfab/bpf"
)

// ruleKey is a place for one rule in a device's program.
type ruleKey struct {
	device *device
	vlan   uint16
	local  netip.AddrPort
	peer   netip.AddrPort // zero but for a shared rule with a peer
}

// steered is all that the process steers. Its lock guards every claims and sharedPort.
var steered = struct {
	sync.Mutex
	// claimants has those who want each place, with the one whose rule is in force last.
	// There are two while a socket is handed from one endpoint to another.
	claimants map[ruleKey][]*claims
	ports     map[portKey]*sharedPort
}{claimants: map[ruleKey][]*claims{}, ports: map[portKey]*sharedPort{}}

// claims are the rules of one lease, or of one shared port. The zero value has none.
type claims struct {
	rules map[ruleKey]bpf.Rule
}

// replace makes want the claimed rules. One that the program refuses is not claimed.
// New rules come first, so that no wildcard gets a socket's traffic in between.
func (c *claims) replace(want map[ruleKey]bpf.Rule) (err error) {
	for key, rule := range want {
		if old, claimed := c.rules[key]; !claimed || old != rule {
			err = cmp.Or(err, c.claim(key, rule))
		}
	}
	for key := range c.rules {
		if _, wanted := want[key]; !wanted {
			c.withdraw(key)
		}
	}
	return err
}

func (c *claims) claim(key ruleKey, rule bpf.Rule) error {
	if err := key.device.program.Steer(rule); err != nil {
		c.withdraw(key)
		return err
	}
	if c.rules == nil {
		c.rules = map[ruleKey]bpf.Rule{}
	}
	c.rules[key] = rule
	steered.claimants[key] = append(c.removeFrom(key), c)
	return nil
}

// withdraw hands a place back to its previous claimant, or empties it.
func (c *claims) withdraw(key ruleKey) {
	rule, claimed := c.rules[key]
	if !claimed {
		return
	}
	delete(c.rules, key)
	program := key.device.program
	others := c.removeFrom(key)
	if len(others) == 0 || program.Steer(others[len(others)-1].rules[key]) != nil {
		_ = program.Remove(rule) // which fails only once the program is closed
	}
}

// removeFrom takes c off the claimants of a place, and returns the others.
func (c *claims) removeFrom(key ruleKey) []*claims {
	others := slices.DeleteFunc(steered.claimants[key], func(other *claims) bool { return other == c })
	steered.claimants[key] = others
	if len(others) == 0 {
		delete(steered.claimants, key)
	}
	return others
}

// hasRules reports whether the device's program steers anything.
func (d *device) hasRules() bool {
	steered.Lock()
	defer steered.Unlock()
	for key := range steered.claimants {
		if key.device == d {
			return true
		}
	}
	return false
}
